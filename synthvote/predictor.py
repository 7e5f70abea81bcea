"""The inference engine behind `infer`, `evaluate` and `synthvote.load`."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from augment.conditions import STABILITY
from augment.equalise import Equaliser
from augment.names import AS_GIVEN, CLEAN
from ensemble.cascade import run_cascade
from ensemble.stability import spread
from ensemble.vote import Vote
from folds.layouts import list_images
from folds.scan import check_readable
from models.device import choose_device, quicker_devices
from models.inference import Shown, show_views
from models.pixels import Images
from submissions.formats import UNKNOWN, chance_of
from synthvote.answers import Rule
from synthvote.fast import fast_plan
from synthvote.run_folder import RunFolder
from synthvote.tune import refresh
from synthvote.weights import load_member

Location = str | os.PathLike[str]


class Predictor:
    """With `fast`, the attribute of that name says which shortcuts are taken and what they cost."""

    def __init__(self, run: RunFolder, device: str = "auto", fast: bool = False, rule: Rule | None = None) -> None:
        recipe = run.record()["recipe"]
        self.device = choose_device(device, recipe["precision"], training=False)
        ensemble = refresh(run)
        self.classes, self.seed, self.vote = run.classes(), recipe["seed"], Vote.of(ensemble)
        self.decide = (rule or Rule()).decider(self.classes, ensemble)
        self.equaliser, self.named_thresholds = Equaliser(**run.record()["equaliser"]), ensemble["named_thresholds"]
        self.fast = fast_plan(run, ensemble, self.device) if fast else None
        self.rounds = self.fast.rounds if self.fast else []
        self.names, self.members = ensemble["members"], {}
        for number in [step.member for step in self.rounds] or range(len(self.names)):
            own = quicker_devices(self.device)[self.fast.precisions[number]] if self.fast else self.device
            self.members[number] = member = load_member(run, self.names[number], own)
            member.flip &= not self.fast or self.fast.flip
        # Of all folds, with a shared trunk counted once. Some competitions cap it.
        self.parameters = sum(run.parameters(self.names[number]) for number in self.members)

    def __str__(self) -> str:
        lines = [f"Device: {self.device}", f"The vote has {self.parameters:,} parameters", self.fast]
        return "\n".join(map(str, filter(None, lines)))

    def predict(self, images: Location | Iterable[Location], explain: bool = False) -> pd.DataFrame:
        """Score a folder, a table, an image file or a list of image files.

        Columns: `image_path`, `label`, `pred` (P(AI), if a class is real) and `p_<label>` for each class.
        `explain` adds the columns of `explained`.
        """
        if isinstance(images, str | os.PathLike):
            rows = list_images(Path(images)).rows
            paths, files = rows["path"].tolist(), rows["file"].tolist()
        else:
            files = [Path(image) for image in images]
            paths = [file.as_posix() for file in files]
        if not explain:
            return self.as_table(paths, *self.score(files))
        probabilities, decisions, columns = self.explained(files)
        return self.as_table(paths, probabilities, decisions).assign(**columns)

    def as_table(self, paths: list[str], probabilities: np.ndarray, decisions: np.ndarray) -> pd.DataFrame:
        columns = {"image_path": paths, "label": self.labels(decisions)}
        if self.classes.real:
            columns["pred"] = chance_of(self.classes.ai, probabilities).tolist()
        return pd.DataFrame(columns).join(pd.DataFrame(probabilities, columns=self.classes.labels).add_prefix("p_"))

    def labels(self, decisions: np.ndarray) -> list[str]:
        return np.array([*self.classes.labels, UNKNOWN])[decisions].tolist()

    def score(self, files: Sequence[Path], conditions: Sequence[str] = (CLEAN,)) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and decisions: the first file under each condition, then the second, and so on."""
        return self.decide(self._stream(files, conditions, self._probabilities))

    def explained(self, files: Sequence[Path]) -> tuple[np.ndarray, np.ndarray, dict[str, list[float]]]:
        """As `score`, with columns for each member's score and for the `spread` over a few degraded views.

        A member's score is its P(AI) in detection, and otherwise its probability for the vote's likeliest class.
        """
        if self.fast:
            raise ValueError("explaining needs every member's score, so it cannot be fast")
        conditions = [CLEAN, *STABILITY]
        logits = self._stream(files, conditions, self._logits).swapaxes(0, 1)
        probabilities, decisions = self.decide(self.vote(logits)[0])
        by_image, clean = probabilities.reshape(len(files), len(conditions), -1), slice(None, None, len(conditions))
        told = np.arange(len(files)), 1 if self.classes.detection else by_image[:, 0].argmax(1)
        columns = {
            f"member_{name}": np.exp(self.vote.evidence(logits[number, clean], number))[told].tolist()
            for number, name in enumerate(self.names)
        }
        return probabilities[clean], decisions[clean], columns | {"spread": spread(by_image).tolist()}

    def _stream(
        self, files: Sequence[Path], conditions: Sequence[str], work: Callable[[list[Shown]], np.ndarray]
    ) -> np.ndarray:
        if not files:
            raise ValueError("no images to score")
        views = ((row, AS_GIVEN + condition) for row in range(len(files)) for condition in conditions)
        ways, parts = {member.way for member in self.members.values()}, []
        try:
            with tqdm(total=len(files) * len(conditions), desc="scoring", unit="image", leave=False) as bar:
                for shown in show_views(Images(files, self.seed, equaliser=self.equaliser), views, ways):
                    parts.append(work(shown))
                    bar.update(len(shown))
        except OSError:
            check_readable(files)  # names every unreadable image, not only the first
            raise
        return np.concatenate(parts)

    def _probabilities(self, shown: list[Shown]) -> np.ndarray:
        def ask(member: int, rows: np.ndarray) -> np.ndarray:
            return self.members[member].logits([shown[row] for row in rows])

        return run_cascade(self.rounds, self.vote, ask, len(shown))[0]

    def _logits(self, shown: list[Shown]) -> np.ndarray:
        return np.stack([member.logits(shown) for member in self.members.values()], 1)
