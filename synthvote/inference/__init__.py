"""From images to answers: the one engine, and the commands that use it or its saved output."""
