"""Which equaliser removes the shortcuts that the audit found in a detection set."""

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from augment.equalise import Equaliser
from augment.working_copy import WorkingCopies
from folds.audit.shortcuts import DIMENSIONS, JPEG_HISTORY
from folds.images.decode import with_pixels
from folds.images.memory import LARGE_PIXELS
from folds.images.workers import prepare
from models.probe import Probe
from submissions.metrics import binary_auc

# So that a few tiny or ruined images do not decide for all.
LOW_END = 0.05
TRIED_PER_CLASS = 100
# At its own size, the smaller class would be the only one that was never resampled.
FURTHER = 0.7
# Each way discards more true evidence than the one before, so it must leave this much less AUC to be taken.
CLEARLY_LESS = 0.04
# An image with less than this share of the pixels a side that a member is shown looks enlarged.
VISIBLY_SOFT = 0.8
# Between the classes' shares of such images. That is an AUC of 0.55, from which the audit counts a shortcut.
MOST_SOFT_APART = 0.1


def choose_equaliser(
    rows: pd.DataFrame, flagged: Collection[str], probe: Callable[[int], Probe], largest_input: float = math.inf
) -> Equaliser:
    """`rows` has `file`, `label` and the scan's traits. `probe` is called, with a side, only if sizes differ.

    No member sees more pixels a side than `largest_input`.
    """
    qualities = rows["jpeg_quality"][rows["jpeg_quality"] > 0]
    # Shrinking wipes out the JPEG grid of the larger images only, so then all need a new one.
    resized = DIMENSIONS.intersection(flagged) and len(qualities) > LOW_END * len(rows)
    compressed = resized or (JPEG_HISTORY.intersection(flagged) and len(qualities))
    equaliser = Equaliser(quality=_low_end(qualities) if compressed else 0)
    if not DIMENSIONS.intersection(flagged):
        return equaliser
    short_sides = rows[["width", "height"]].min(axis=1)
    sides = short_sides.groupby(rows["label"])
    side = min(_low_end(part) for _, part in sides)
    ways = [replace(equaliser, side=side)]
    if len(rows[["width", "height"]].drop_duplicates()) == 1:
        return ways[0]
    ways += [replace(equaliser, side=max(1, round(FURTHER * side))), replace(equaliser, side=side, fit="crop")]
    # A few small images need not ruin all the others, unless their softness would give the class away.
    usual_side = int(sides.median().min())
    is_soft = short_sides < VISIBLY_SOFT * min(usual_side, largest_input)
    if side < VISIBLY_SOFT * usual_side and np.ptp(is_soft.groupby(rows["label"]).mean()) < MOST_SOFT_APART:
        ways.insert(0, replace(equaliser, side=usual_side))
    return _leaves_least(ways, rows.sample(frac=1, random_state=0).groupby("label").head(TRIED_PER_CLASS), probe(side))


def _leaves_least(ways: list[Equaliser], sample: pd.DataFrame, probe: Probe) -> Equaliser:
    """Larger images may show the same scenes more finely, or more of a scene. Only trying tells which."""

    copies = [WorkingCopies(way, LARGE_PIXELS) for way in ways]

    def show_each(image: np.ndarray) -> list[np.ndarray]:
        return [probe.show(each.equalise(each.make(image, native=False))) for each in copies]

    [shown] = prepare(lambda file: with_pixels(file, show_each), [sample["file"].tolist()], ahead=0)
    is_first = (sample["label"] == sample["label"].iloc[0]).to_numpy()
    aucs = np.array([binary_auc(is_first, probe.scores(squares, is_first)) for squares in zip(*shown, strict=True)])
    return ways[int(np.argmin(aucs.clip(min=0.5) + CLEARLY_LESS * np.arange(len(ways))))]


def _low_end(values: pd.Series) -> int:
    return int(values.quantile(LOW_END, "lower"))
