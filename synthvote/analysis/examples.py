"""The images behind the numbers: confused pairs, confident mistakes and likely label errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from folds.classes import Classes
from submissions.scorecard import sources
from synthvote.analysis.pictures import Pictures
from synthvote.voting.validation import CrossFitted

SHOWN = 8
# Every view of a likely label error is called another class, and its own gets less than this on average.
DOUBTED = 0.1


@dataclass(frozen=True)
class Example:
    """`picture` is a data URL, or empty if the file is gone."""

    path: str
    picture: str
    label: str
    called: str
    confidence: float
    condition: str


class Examples:
    def __init__(self, classes: Classes, saved: CrossFitted, typical: np.ndarray, pictures: Pictures) -> None:
        self.classes = classes
        self.saved = saved
        self.rows = saved.rows
        self.typical = typical
        self.table = pictures.table
        self.picture: Callable[[int], str] = cache(pictures.of)
        self.sources = sources(self.rows, self.classes, self.table["generator"].to_numpy()[saved.images])
        self.confidence = self.rows.probabilities[np.arange(len(self.rows)), self.rows.decision]

    def confused(self, generator: str, called: str, both_ways: bool) -> list[Example]:
        chosen = np.full(len(self.rows), False)
        pairs = [(generator, called), (called, generator)] if both_ways else [(generator, called)]
        for source, answer in pairs:
            own = self.sources[source][1]
            chosen[own] = self.rows.decision[own] == self.classes.names.index(answer)
        return self._surest(chosen & self.typical)

    def mistakes(self) -> dict[str, list[Example]]:
        wrong = self.rows.decision != self.rows.truth
        if not self.classes.detection:
            return {"Most confident mistakes": self._surest(wrong)}
        return {
            "Most confident false positives": self._surest(wrong & (self.rows.truth == 0)),
            "Most confident false negatives": self._surest(wrong & (self.rows.truth == 1)),
        }

    def label_errors(self) -> tuple[int, list[Example]]:
        """How many images look mislabelled, and the clearest."""
        rows = self.rows
        views = pd.DataFrame({"own": rows.probabilities[np.arange(len(rows)), rows.truth]})
        by_image = views.assign(right=rows.decision == rows.truth).groupby(self.saved.images).transform("mean")
        doubted = ((by_image["own"] < DOUBTED) & (by_image["right"] == 0)).to_numpy() & (rows.condition == 0)
        return int(doubted.sum()), self._surest(doubted, most=2 * SHOWN)

    def _surest(self, chosen: np.ndarray, most: int = SHOWN) -> list[Example]:
        """One view of each image."""
        ranked = np.flatnonzero(chosen)[np.argsort(-self.confidence[chosen], kind="stable")]
        first_views = ranked[~pd.Series(self.saved.images[ranked]).duplicated().to_numpy()]
        return [self._example(row) for row in first_views[:most]]

    def _example(self, row: int) -> Example:
        image, names = int(self.saved.images[row]), self.classes.names
        return Example(
            self.table["path"].iloc[image],
            self.picture(image),
            names[self.rows.truth[row]],
            names[self.rows.decision[row]],
            float(self.confidence[row]),
            self.saved.conditions[self.rows.condition[row]],
        )
