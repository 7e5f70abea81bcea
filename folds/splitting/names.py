"""The names of the ways in which a run's rows are split."""

from typing import Literal

SplitName = Literal["folds", "unseen", "seen", "unknown"]
OWN_FOLDS: SplitName = "folds"
