"""The inference engine behind `infer`, `evaluate` and `synthvote.load`."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from augment.conditions import CLEAN
from ensemble.cascade import run_cascade
from ensemble.vote import Vote
from folds.layouts import list_images
from folds.scan import scan
from models.device import choose_device, quicker_devices
from models.inference import Shown, show_views
from models.pixels import Images
from submissions.formats import chance_of
from synthvote.fast import fast_plan
from synthvote.run_folder import RunFolder
from synthvote.tune import refresh
from synthvote.weights import load_member

Location = str | os.PathLike[str]


class Predictor:
    """With `fast`, the attribute of that name says which shortcuts are taken and what they cost."""

    def __init__(self, run: RunFolder, device: str = "auto", fast: bool = False) -> None:
        recipe = run.record()["recipe"]
        self.device = choose_device(device, recipe["precision"], training=False)
        ensemble = refresh(run)
        self.classes, self.seed, self.vote = run.classes(), recipe["seed"], Vote.of(ensemble)
        self.fast = fast_plan(run, ensemble, self.device) if fast else None
        self.rounds = self.fast.rounds if self.fast else []
        names, self.members = ensemble["members"], {}
        for number in [step.member for step in self.rounds] or range(len(names)):
            own = quicker_devices(self.device)[self.fast.precisions[number]] if self.fast else self.device
            self.members[number] = member = load_member(run, names[number], own)
            member.flip &= not self.fast or self.fast.flip
        # Of all folds, with a shared trunk counted once. Some competitions cap it.
        self.parameters = sum(run.parameters(names[number]) for number in self.members)

    def __str__(self) -> str:
        lines = [f"Device: {self.device}", f"The vote has {self.parameters:,} parameters", self.fast]
        return "\n".join(map(str, filter(None, lines)))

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
        views = ((row, condition) for row in range(len(files)) for condition in conditions)
        ways, parts = {member.way for member in self.members.values()}, []
        try:
            with tqdm(total=len(files) * len(conditions), desc="scoring", unit="image", leave=False) as bar:
                for shown in show_views(Images(files, self.seed), views, ways):
                    parts.append(self._score(shown))
                    bar.update(len(shown))
        except OSError:
            scan(files)  # names every unreadable image, not only the first
            raise
        probabilities, decisions = map(np.concatenate, zip(*parts, strict=True))
        return probabilities, decisions

    def _score(self, shown: list[Shown]) -> tuple[np.ndarray, np.ndarray]:
        def ask(member: int, rows: np.ndarray) -> np.ndarray:
            return self.members[member].logits([shown[row] for row in rows])

        return run_cascade(self.rounds, self.vote, ask, len(shown))
