"""The same as `synthvote infer`."""

from synthvote.cli import main

if __name__ == "__main__":
    main("infer")
