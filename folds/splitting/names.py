"""The names of the ways in which a run's rows are split into folds."""

from typing import Literal

# "folds" are the run's own, whose models vote. A run may have one extra split, which only measures:
# "unseen" leaves whole generators out, "seen" does not although the run's own folds do,
# and "unknown" withholds whole classes.
SplitName = Literal["folds", "unseen", "seen", "unknown"]
OWN_FOLDS: SplitName = "folds"
