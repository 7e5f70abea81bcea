"""Per-generator confusion: a row for each generator, a column for each answer that the vote can give."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib.figure import Figure

from submissions.scorecard import Scorecard

# Past this many rows or columns the counts no longer fit in their cells.
MOST_ANNOTATED = 30


@dataclass(frozen=True)
class Confusion:
    generators: list[str]
    classes: list[str]
    own_class: list[int]
    counts: np.ndarray

    @classmethod
    def from_score(cls, score: Scorecard) -> Self:
        parts = score.generators.values()
        own_class = [score.classes.index(part.class_name) for part in parts]
        return cls(list(score.generators), score.classes, own_class, np.array([part.predicted for part in parts]))

    def pairs(self) -> list[tuple[str, str, int, float]]:
        """Who is taken for whom, how often, and the share of all errors; the most frequent first.

        Where every generator is a class, a pair counts its errors in both directions.
        """
        if self.generators == self.classes:
            both_ways = self.counts + self.counts.T
            errors = {pair: both_ways[pair] for pair in combinations(self.own_class, 2)}
        else:
            errors = {cell: count for cell, count in np.ndenumerate(self.counts) if cell[1] != self.own_class[cell[0]]}
        total = sum(errors.values())
        ranked = sorted(errors.items(), key=lambda item: -item[1])
        return [
            (self.generators[row], self.classes[column], int(n), float(n / total)) for (row, column), n in ranked if n
        ]

    def draw(self, file: Path, title: str) -> None:
        shares = self.counts / self.counts.sum(1, keepdims=True)
        rows, columns = shares.shape
        figure = Figure((min(4 + 0.6 * columns, 30), min(2.5 + 0.5 * rows, 30)), dpi=110, layout="constrained")
        axes = figure.subplots()
        picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        figure.colorbar(picture, label="share of the generator's images")
        # parse_math: a `$` in a user's name is no formula.
        axes.set_xticks(range(columns), self.classes, rotation=35, ha="right", rotation_mode="anchor", parse_math=False)
        axes.set_yticks(range(rows), self.generators, parse_math=False)
        axes.set(xlabel="predicted", ylabel="made by", title=title)
        if max(rows, columns) <= MOST_ANNOTATED:
            for (row, column), count in np.ndenumerate(self.counts):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(count), ha="center", va="center", color=colour)
        figure.savefig(file, format="png")
