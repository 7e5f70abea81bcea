"""Step two of reading data: one check of all that a manifest says. It decides the task, and which classes are real."""
