"""A look at images through one frozen backbone, before any member is trained."""

import functools
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from augment.conditions import draw_conditions
from augment.equalise import Equaliser
from augment.names import AS_GIVEN, CLEAN
from folds.audit.shortcuts import DIMENSIONS, JPEG_HISTORY, find_shortcuts
from folds.images.scan import scan_readable
from models.likeness import Likeness
from models.pixels import Images, identities_of
from models.probe import Probe
from models.shift import Sample, measure_shift
from synthvote.data.survey import Outlier, Survey

SAMPLE = 150
OUTLIERS_KEPT = 20
# With fewer test images, a different mix of sizes would go unnoticed.
ENOUGH_FOR_SHORTCUTS = 50


class Scout:
    """`rows` are the training set's. The probe is made only when it is needed, since it may have to be downloaded."""

    def __init__(self, rows: pd.DataFrame, equaliser: Equaliser, make_probe: Callable[[], Probe], seed: int) -> None:
        self.rows = rows
        self.equaliser = equaliser
        self.probe = functools.cache(make_probe)
        self.seed = seed

    def sketches(self, numbers: np.ndarray) -> np.ndarray:
        """Of these rows, as they are."""
        rows = self.rows.loc[numbers]
        shuffle = np.argsort(rows["digest"].to_numpy(str))  # so that the first few can set the features' scale
        chunks = self.probe().features_of(self._images(rows), [(row, CLEAN) for row in shuffle.tolist()])
        likeness = Likeness.fitted(first := next(chunks), first)
        return torch.cat([likeness.sketch(first), *map(likeness.sketch, chunks)]).numpy()[np.argsort(shuffle)]

    def survey(
        self, test: pd.DataFrame, suite: str, shortcuts: Collection[str], stamp: str, most: int = SAMPLE
    ) -> Survey:
        """Looks at `most` of the `test` images."""
        rng = np.random.default_rng(self.seed)
        chosen = test.iloc[rng.permutation(len(test))[:most]].reset_index(drop=True)
        chosen = chosen.join(scan_readable(chosen["file"].tolist())[0], how="inner")
        reference, other_groups = (self._sample(rows, suite) for rows in self._two_sides(rng))
        likeness = Likeness.fitted(*(torch.from_numpy(np.concatenate(side)) for side in (reference, other_groups)))
        features: list[np.ndarray] = []
        unlikeness: list[float] = []
        for chunk in self.probe().features_of(self._images(chosen), [(row, CLEAN) for row in range(len(chosen))]):
            features += list(chunk[: SAMPLE - len(features)].numpy())
            unlikeness += likeness.unlikeness(likeness.sketch(chunk)).tolist()
        shift = measure_shift(reference, other_groups, np.array(features))
        ranked = chosen.assign(unlikeness=np.array(unlikeness)).nlargest(OUTLIERS_KEPT, "unlikeness")
        return Survey(
            images=len(test),
            looked_at=len(chosen),
            **vars(shift),
            shares_shortcuts=self._shares(chosen, shortcuts),
            unlike_share=float(np.greater(unlikeness, 1).sum() / max(1, len(chosen))),
            least_like=[Outlier(**outlier) for outlier in ranked[["path", "unlikeness"]].to_dict("records")],
            inputs=stamp,
        )

    def _two_sides(self, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Samples of the training set that have no group in common, unless there is only one."""
        rows = self.rows.iloc[rng.permutation(len(self.rows))]
        groups = rng.permutation(rows["group"].unique())
        held_out = groups[: max(1, min(len(groups) // 2, max(len(groups) // 4, SAMPLE * len(groups) // len(rows))))]
        is_held_out = rows["group"].isin(held_out) if len(groups) > 1 else np.arange(len(rows)) % 2 == 0
        return rows[~is_held_out].head(SAMPLE), rows[is_held_out].head(SAMPLE)

    def _sample(self, rows: pd.DataFrame, suite: str) -> Sample:
        images = self._images(rows)
        viewed, conditions = draw_conditions(images.identities, suite, 1, self.seed)
        views = list(zip(viewed.tolist(), np.char.add(AS_GIVEN, conditions).tolist(), strict=True))
        features = torch.cat(list(self.probe().features_of(images, views))).numpy()
        return Sample(features[conditions == CLEAN], features[conditions != CLEAN])

    def _shares(self, test: pd.DataFrame, shortcuts: Collection[str]) -> bool | None:
        """Without labels, all that can be seen is whether the test set has the same mix of those traits."""
        visible = (DIMENSIONS | JPEG_HISTORY).intersection(shortcuts)
        if not visible or len(test) < ENOUGH_FOR_SHORTCUTS:
            return None
        both = pd.concat([self.rows.assign(label="training"), test.assign(label="test")], ignore_index=True)
        return not any(found.flagged for found in find_shortcuts(both.assign(copy=both.index), visible))

    def _images(self, rows: pd.DataFrame) -> Images:
        files: Sequence[Path] = rows["file"].tolist()
        return Images(files, self.seed, equaliser=self.equaliser, identities=identities_of(rows["digest"]))
