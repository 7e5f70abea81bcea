"""The inference engine behind `infer`, `evaluate`, `serve` and `synthvote.load`."""

import io
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from tqdm import tqdm

from augment.conditions import STABILITY
from augment.names import AS_GIVEN, CLEAN
from ensemble.cascade import run_cascade
from ensemble.stability import spread
from ensemble.vote import Vote, rescale
from folds.images.decode import Source
from folds.images.scan import Unreadable
from folds.messages import legible
from models.device import choose_device, quicker_devices
from models.inference import Shown, show_views
from models.pixels import Images
from submissions.formats import UNKNOWN, chance_of
from synthvote.data import reading
from synthvote.files import digest
from synthvote.inference.demo import demo_warning
from synthvote.inference.fast import fast_plan
from synthvote.inference.rule import Rule
from synthvote.run_folder import RunFolder
from synthvote.voting.scores import TunedVote
from synthvote.voting.tuned import current_vote
from synthvote.weights import load_member

EXPLAINED = CLEAN, *STABILITY
Given = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


class Predictor:
    """With `fast`, the attribute of that name says which speed-ups are taken and what they cost.

    Unless it is given a `tuned` vote, it takes the run's current one and writes nothing in the run.
    """

    shows_progress = True

    def __init__(
        self,
        run: RunFolder,
        device: str = "auto",
        fast: bool = False,
        rule: Rule | None = None,
        tuned: TunedVote | None = None,
    ) -> None:
        record = run.record()
        recipe = record.recipe
        self.device = choose_device(device, recipe.precision, training=False)
        self.tuned = tuned or current_vote(run)
        self.ensemble = ensemble = self.tuned.ensemble
        self.warning = demo_warning(self.tuned.score)
        self.classes, self.seed, self.vote = run.classes(), recipe.seed, Vote.of(ensemble)
        self.decide = (rule or Rule()).decider(self.classes, ensemble)
        self.equaliser = record.equaliser
        self.fast = fast_plan(run, self.tuned, self.device) if fast else None
        self.rounds = self.fast.rounds if self.fast else []
        self.names, self.members = ensemble["members"], {}
        for number in [step.member for step in self.rounds] or range(len(self.names)):
            own = quicker_devices(self.device)[self.fast.precisions[number]] if self.fast else self.device
            self.members[number] = member = load_member(run, self.names[number], own)
            member.flip &= not self.fast or self.fast.flip
        # Of all folds, with a shared trunk counted once. Some competitions cap it.
        self.parameters = sum(run.parameters(self.names[number]) for number in self.members)

    def __str__(self) -> str:
        lines = [f"Device: {self.device}", f"The vote has {self.parameters:,} parameters", self.fast, self.warning]
        return "\n".join(map(str, filter(None, lines)))

    def predict(self, images: Given | Iterable[Given], explain: bool = False) -> pd.DataFrame:
        """Score a folder, table, archive or file; bytes, a Pillow image or an array; or a list of single images.

        Arrays are (height, width, RGB), or a stack of those: uint8, or fractions from 0 to 1.
        Columns: `image_path` (for an image with no file, its place in the list), `label`, `pred` (P(AI), if a class is
        real) and `p_<label>` for each class. `explain` adds each member's score and the `spread`.
        """
        paths, files = _named(images)
        if self.warning:
            warnings.warn(self.warning, stacklevel=2)
        if explain:
            probabilities, columns = self.explained(self._all_raw(files, explain=True))
            table = self.as_table(paths, *self.decide(probabilities)).assign(**columns)
        else:
            table = self.as_table(paths, *self.score(files))
        typed = dict(zip(self.classes.labels, self.classes.values, strict=True))  # so that they equal the user's own
        return table.assign(label=[typed.get(label, label) for label in table["label"]])

    def as_table(self, paths: list[str], probabilities: np.ndarray, decisions: np.ndarray) -> pd.DataFrame:
        columns = {"image_path": paths, "label": self.labels(decisions)}
        if self.classes.real:
            columns["pred"] = chance_of(self.classes.ai, probabilities).tolist()
        return pd.DataFrame(columns).join(pd.DataFrame(probabilities, columns=self.classes.labels).add_prefix("p_"))

    def labels(self, decisions: np.ndarray) -> list[str]:
        return np.array([*self.classes.labels, UNKNOWN])[decisions].tolist()

    def score(self, files: Sequence[Source], conditions: Sequence[str] = (CLEAN,)) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities and decisions: the first file under each condition, then the second, and so on."""
        return self.decide(self._all_raw(files, conditions).reshape(-1, len(self.classes)))

    def raw(
        self,
        files: Sequence[Source],
        unread: dict[int, str],
        conditions: Sequence[str] = (CLEAN,),
        explain: bool = False,
    ) -> Iterator[np.ndarray]:
        """A few files at a time: the vote's probabilities or, to `explain`, the logits of `explained`.

        A file that cannot be read is noted in `unread`, and gets NaN.
        """
        if explain and self.fast:
            raise ValueError("explaining needs every member's score, so it cannot be fast")
        conditions, shape = EXPLAINED if explain else conditions, self.raw_shape(explain)[1:]
        views = ((row, AS_GIVEN + condition) for row in range(len(files)) for condition in conditions)
        images, preprocessings = (
            Images(files, self.seed, equaliser=self.equaliser),
            {each.preprocessing for each in self.members.values()},
        )
        quiet = {} if self.shows_progress else {"disable": True}
        with tqdm(total=len(files) * len(conditions), desc="scoring", unit="image", leave=False, **quiet) as bar:
            for shown in show_views(images, views, preprocessings, unread):
                found = np.full((len(shown), *shape), np.nan)
                if readable := [place for place, view in enumerate(shown) if view]:
                    found[readable] = (self._logits if explain else self._probabilities)([shown[n] for n in readable])
                yield found.reshape(-1, len(conditions), *shape)
                bar.update(len(shown))

    def raw_shape(self, explain: bool) -> tuple[int, ...]:
        """Of one file: (condition, class), or (condition, member, class)."""
        return (len(EXPLAINED), len(self.names), len(self.classes)) if explain else (1, len(self.classes))

    def stamp(self, *asked: object) -> str:
        """A digest of the vote and how it is run, and of what is `asked` of it."""
        return digest(
            ascii([self.ensemble["inputs"], self.device.target.type, self.device.precision, self.fast, asked]).encode()
        )

    def explained(self, logits: np.ndarray) -> tuple[np.ndarray, dict[str, list]]:
        """The vote's probabilities, and columns for each member's score and the `spread` over a few degraded views.

        A member's score is its P(AI) in detection, and otherwise its probability for the vote's likeliest class.
        """
        votes = np.stack([self.vote(view.swapaxes(0, 1))[0] for view in logits.swapaxes(0, 1)], 1)
        told = np.arange(len(logits)), 1 if self.classes.detection else votes[:, 0].argmax(1)
        columns = {
            f"member_{name}": np.exp(self.vote.evidence(logits[:, 0, number], number))[told]
            for number, name in enumerate(self.names)
        } | {"spread": spread(rescale(votes, self.decide.sharpness, self.decide.shift))}
        return votes[:, 0], {
            name: np.where(np.isnan(cells), np.array(None), cells).tolist() for name, cells in columns.items()
        }

    def _all_raw(
        self, files: Sequence[Source], conditions: Sequence[str] = (CLEAN,), explain: bool = False
    ) -> np.ndarray:
        if not files:
            raise ValueError("no images to score")
        unread: dict[int, str] = {}
        found = np.concatenate(list(self.raw(files, unread, conditions, explain)))
        if unread:
            raise Unreadable(
                [
                    unread[row] if isinstance(files[row], Path) else f"number {row}, {unread[row]}"
                    for row in sorted(unread)
                ],
                len(files),
            )
        return found

    def _probabilities(self, shown: list[Shown]) -> np.ndarray:
        def ask(member: int, rows: np.ndarray) -> np.ndarray:
            return self.members[member].logits([shown[row] for row in rows])

        return run_cascade(self.rounds, self.vote, ask, len(shown))[0]

    def _logits(self, shown: list[Shown]) -> np.ndarray:
        return np.stack([member.logits(shown) for member in self.members.values()], 1)


def _named(images: Given | Iterable[Given]) -> tuple[list[str], list[Source]]:
    if isinstance(images, str | os.PathLike):
        rows = reading.images(Path(images)).rows
        return rows["path"].tolist(), rows["file"].tolist()
    if isinstance(images, io.IOBase):  # iterating would give its lines
        images = images.read()
    if isinstance(images, bytes | Image.Image) or (isinstance(images, np.ndarray) and images.ndim in (2, 3)):
        images = [images]
    sources = [Path(image) if isinstance(image, str | os.PathLike) else image for image in images]
    if strays := [source for source in sources if not isinstance(source, Source)]:
        raise ValueError(f"cannot score a {type(strays[0]).__name__}; give paths, bytes, Pillow images or NumPy arrays")
    for source in sources:
        if isinstance(source, Image.Image):
            source.load()  # here, since two threads must not load one file
    return [legible(each.as_posix()) if isinstance(each, Path) else str(n) for n, each in enumerate(sources)], sources
