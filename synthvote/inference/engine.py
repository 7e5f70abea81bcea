"""Runs a vote's members on images. `infer`, `evaluate`, `serve`, `export` and `synthvote.load` all go through it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from augment.conditions import STABILITY
from augment.names import AS_GIVEN, CLEAN
from ensemble.vote import Answers, Vote
from folds import progress
from folds.images.decode import Source
from folds.images.scan import Unreadable
from models.device import choose_device, quicker_devices
from models.inference import show_views
from models.likeness import SKETCH_WIDTH
from models.member import Member
from models.pixels import Images, Shown, identities_of
from synthvote.files import digest
from synthvote.inference.demo import demo_warning
from synthvote.inference.fast import fast_plan
from synthvote.machine import feature_store
from synthvote.run_folder import RunFolder
from synthvote.voting.records import TunedVote
from synthvote.weights import load_member

# The conditions under which an image is scored to explain it.
EXPLAINED = CLEAN, *STABILITY


class Engine:
    """`vote` is the tuned vote with a user's choices set on it, if any. `members` go by their number in it."""

    def __init__(
        self,
        run: RunFolder,
        tuned: TunedVote,
        device: str = "auto",
        fast: bool = False,
        vote: Vote | None = None,
        shows_progress: bool = True,
        keeps_sketches: bool = False,
    ) -> None:
        self.tuned = tuned
        self.record = tuned.record
        self.classes = tuned.record.classes
        self.names = tuned.vote.members
        self.warning = demo_warning(tuned.score)
        self.shows_progress = shows_progress
        self.device = choose_device(device, tuned.record.recipe.precision, training=False)
        self.fast = fast_plan(run, tuned, self.device) if fast else None
        self.vote = (vote or tuned.vote).updated(rounds=self.fast.rounds if self.fast else [])
        self.members = self._load_members(run)
        members, classes = len(self.names), len(self.classes)
        self.layout = np.dtype(
            [
                ("probabilities", float, classes),
                ("logits", float, (members, classes)),
                ("unlikeness", float),
                ("sketches", np.float16, (members, SKETCH_WIDTH if keeps_sketches else 0)),
            ]
        )
        # Of all folds, with a shared trunk counted once. Some competitions cap it.
        self.parameters = sum(run.parameters(self.names[number]) for number in self.members)

    def __str__(self) -> str:
        lines = [f"Device: {self.device}", f"The vote has {self.parameters:,} parameters", self.fast, self.warning]
        return "\n".join(str(line) for line in lines if line)

    def answer(
        self, files: Sequence[Source], conditions: Sequence[str] = (CLEAN,), digests: Sequence[str] = ()
    ) -> Answers:
        """A row for the first file under each condition, then for the second, and so on.

        With the scan's `digests`, a random condition follows an image's pixels and not its place in the list.
        """
        return self.vote.answer(
            self.score_all(files, conditions, digests)["probabilities"].reshape(-1, len(self.classes))
        )

    def score_all(
        self, files: Sequence[Source], conditions: Sequence[str] = (CLEAN,), digests: Sequence[str] = ()
    ) -> np.ndarray:
        """As `score`, but all at once, and a file that cannot be read is an error."""
        if not files:
            raise ValueError("no images to score")
        unread: dict[int, str] = {}
        scores = np.concatenate(list(self.score(files, unread, conditions, digests)))
        if unread:
            # An image in memory has no name but its place in the list.
            causes = [
                cause if isinstance(files[row], Path) else f"number {row}, {cause}"
                for row, cause in sorted(unread.items())
            ]
            raise Unreadable(causes, len(files))
        return scores

    def score(
        self,
        files: Sequence[Source],
        unread: dict[int, str],
        conditions: Sequence[str] = (CLEAN,),
        digests: Sequence[str] = (),
    ) -> Iterator[np.ndarray]:
        """A few files at a time, a structured array of (file, condition) with the fields of `layout`.

        `vote.answer` takes the `probabilities`. `unlikeness` is the mean of the members that measure it. What a member
        was not asked is NaN, and so is all of a file that cannot be read, which is noted in `unread`.
        """
        identities = identities_of(digests) if self.record.views_follow == "pixels" else ()
        images = Images(files, self.record.recipe.seed, equaliser=self.record.equaliser, identities=identities)
        views = ((row, AS_GIVEN + condition) for row in range(len(files)) for condition in conditions)
        preprocessings = {member.preprocessing for member in self.members.values()}
        with progress.step("scoring", len(files) * len(conditions), quiet=not self.shows_progress) as step:
            for shown in show_views(images, views, preprocessings, unread):
                scores = self.blank(len(shown))
                if readable := [place for place, view in enumerate(shown) if view]:
                    scores[readable] = self._score_views([shown[place] for place in readable])
                yield scores.reshape(-1, len(conditions))
                step.update(len(shown))

    def blank(self, *shape: int) -> np.ndarray:
        return np.full(shape, np.nan, self.layout)

    def conditions(self, explain: bool) -> Sequence[str]:
        if explain and self.fast:
            raise ValueError("explaining needs every member's score, so it cannot be fast")
        return EXPLAINED if explain else (CLEAN,)

    def stamp(self, *asked: object) -> str:
        """A digest of the vote and how it is run, and of what is `asked` of it."""
        inputs = [self.tuned.vote.inputs, self.device.target.type, self.device.precision, self.fast, self.layout, asked]
        return digest(ascii(inputs).encode())

    def use_feature_store(self, views: int) -> None:
        """For a job of this many views, unless it would crowd out much of the store. CUDA goes without it."""
        store = feature_store(self.record.recipe)
        size = views * sum(member.stored_bytes_per_view for member in self.members.values())
        if store and size <= store.limit // 2 and not self.device.is_cuda:
            for member in self.members.values():
                member.use_store(store)

    def _load_members(self, run: RunFolder) -> dict[int, Member]:
        if not self.fast:
            return {number: load_member(run, self.record, name, self.device) for number, name in enumerate(self.names)}
        devices, members = quicker_devices(self.device), {}
        for number in self.fast.voters:
            member = load_member(run, self.record, self.names[number], devices[self.fast.precisions[number]])
            members[number] = member.with_tops(member.tops, member.flip and self.fast.flip)
        return members

    def _score_views(self, shown: list[Shown]) -> np.ndarray:
        scores, unlikeness, judges = self.blank(len(shown)), np.zeros(len(shown)), np.zeros(len(shown))

        def ask(member: int, rows: np.ndarray) -> np.ndarray:
            look = self.members[member].look([shown[row] for row in rows])
            scores["logits"][rows, member] = look.logits
            if look.sketches is not None:
                scores["sketches"][rows, member] = look.sketches[:, : scores["sketches"].shape[2]]
                unlikeness[rows] += look.unlikeness
                judges[rows] += 1
            return look.logits

        scores["probabilities"] = self.vote.poll(ask, len(shown))
        np.divide(unlikeness, judges, out=scores["unlikeness"], where=judges > 0)
        return scores
