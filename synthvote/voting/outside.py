"""A place for what a command makes from a run that it may not, or cannot, write to."""

import os
from pathlib import Path

from synthvote.files import digest, user_folder
from synthvote.run_folder import RunFolder


def outside_folder(run: RunFolder) -> Path:
    """In the user's cache, and the same for every command on this run."""
    return user_folder("cache") / "runs" / digest(os.fsencode(run.path.resolve()))
