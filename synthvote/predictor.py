"""The inference engine behind `infer`, `evaluate` and `synthvote.load`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd

from augment.conditions import CLEAN
from ensemble.vote import Vote
from folds.layouts import list_images
from folds.scan import scan
from models.detector import count_parameters
from models.device import choose_device
from models.inference import member_logits
from models.pixels import Images
from submissions.formats import chance_of
from synthvote.run_folder import RunFolder
from synthvote.tune import refresh
from synthvote.weights import load_member

Location = str | os.PathLike[str]


class Predictor:
    def __init__(self, run: RunFolder, device: str = "auto") -> None:
        recipe = run.record()["recipe"]
        self.device = choose_device(device, recipe["precision"], training=False)
        ensemble = refresh(run)
        self.classes, self.seed = run.classes(), recipe["seed"]
        self.vote = Vote(**{field.name: ensemble[field.name] for field in fields(Vote)})
        self.members = [load_member(run, name, self.device) for name in ensemble["members"]]

    @property
    def parameters(self) -> int:
        """Of all members and folds, with a shared trunk counted once. Some competitions cap it."""
        return sum(count_parameters(member.trunk, member.tops) for member in self.members)

    def predict(self, images: Location | Iterable[Location]) -> pd.DataFrame:
        """Score a folder, a table, an image file or a list of image files.

        Columns: `image_path`, `label`, `pred` (P(AI), if a class is real) and `p_<label>` for each class.
        """
        if isinstance(images, str | os.PathLike):
            rows = list_images(Path(images)).rows
            paths, files = rows["path"].tolist(), rows["file"].tolist()
        else:
            files = [Path(image) for image in images]
            paths = [file.as_posix() for file in files]
        probabilities, decisions = self.score(files)
        columns = {"image_path": paths, "label": np.array(self.classes.labels)[decisions]}
        if self.classes.real:
            columns["pred"] = chance_of(self.classes.ai, probabilities)
        return pd.DataFrame(columns).join(pd.DataFrame(probabilities, columns=self.classes.labels).add_prefix("p_"))

    def score(self, files: Sequence[Path], conditions: Sequence[str] = (CLEAN,)) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and decisions: the first file under each condition, then the second, and so on."""
        if not files:
            raise ValueError("no images to score")
        views = [(row, condition) for row in range(len(files)) for condition in conditions]
        images = Images(files, self.seed) if len(conditions) > 1 else Images(files, self.seed, cache_bytes=0)
        try:
            logits = member_logits(self.members, images, views, self.device, "scoring")
        except OSError:
            scan(files)  # names every unreadable image, not only the first
            raise
        return self.vote(logits.astype(float))
