"""What a competition takes and how it scores it: formats, metrics and the score JSON."""
