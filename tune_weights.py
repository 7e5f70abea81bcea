"""The same as `synthvote tune`."""

from synthvote.cli import main

if __name__ == "__main__":
    main("tune")
