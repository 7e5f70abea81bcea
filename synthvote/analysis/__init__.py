"""What a run's scores say about its mistakes."""
