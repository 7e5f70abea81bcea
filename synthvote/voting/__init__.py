"""From the members' saved logits to the tuned vote and its scores. Nothing here runs a model."""
