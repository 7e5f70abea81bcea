"""The same as `synthvote train`."""

from synthvote.cli import main

if __name__ == "__main__":
    main("train")
