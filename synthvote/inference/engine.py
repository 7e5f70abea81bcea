"""Runs a vote's members on images. `infer`, `evaluate`, `serve`, `export` and `synthvote.load` all go through it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from augment.conditions import STABILITY
from augment.names import AS_GIVEN, CLEAN
from ensemble.vote import Answers, Vote
from folds.images.decode import Source
from folds.images.scan import Unreadable
from models.device import choose_device, quicker_devices
from models.inference import show_views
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
        scores = self.score_all(files, conditions, digests=digests)
        return self.vote.answer(scores.reshape(-1, len(self.classes)))

    def score_all(
        self,
        files: Sequence[Source],
        conditions: Sequence[str] = (CLEAN,),
        explain: bool = False,
        digests: Sequence[str] = (),
    ) -> np.ndarray:
        """As `score`, but all at once, and a file that cannot be read is an error."""
        if not files:
            raise ValueError("no images to score")
        unread: dict[int, str] = {}
        scores = np.concatenate(list(self.score(files, unread, conditions, explain, digests)))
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
        explain: bool = False,
        digests: Sequence[str] = (),
    ) -> Iterator[np.ndarray]:
        """A few files at a time, the probabilities that `vote.answer` takes, as (file, condition, class).

        To `explain`, it gives the members' logits instead, as (file, one of `EXPLAINED`, member, class).
        A file that cannot be read is noted in `unread`, and gets NaN.
        """
        if explain and self.fast:
            raise ValueError("explaining needs every member's score, so it cannot be fast")
        if explain:
            conditions = EXPLAINED
        score_views = self._logits if explain else self._probabilities
        shape_of_view = self.shape_per_file(explain)[1:]
        identities = identities_of(digests) if self.record.views_follow == "pixels" else ()
        images = Images(files, self.record.recipe.seed, equaliser=self.record.equaliser, identities=identities)
        views = ((row, AS_GIVEN + condition) for row in range(len(files)) for condition in conditions)
        preprocessings = {member.preprocessing for member in self.members.values()}
        quiet = {} if self.shows_progress else {"disable": True}  # `disable=False` would override TQDM_DISABLE
        with tqdm(total=len(files) * len(conditions), desc="scoring", unit="image", leave=False, **quiet) as bar:
            for shown in show_views(images, views, preprocessings, unread):
                scores = np.full((len(shown), *shape_of_view), np.nan)
                if readable := [place for place, view in enumerate(shown) if view]:
                    scores[readable] = score_views([shown[place] for place in readable])
                yield scores.reshape(-1, len(conditions), *shape_of_view)
                bar.update(len(shown))

    def shape_per_file(self, explain: bool) -> tuple[int, ...]:
        """Of what `score` gives, with its default conditions."""
        return (len(EXPLAINED), len(self.names), len(self.classes)) if explain else (1, len(self.classes))

    def stamp(self, *asked: object) -> str:
        """A digest of the vote and how it is run, and of what is `asked` of it."""
        inputs = [self.tuned.vote.inputs, self.device.target.type, self.device.precision, self.fast, asked]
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

    def _probabilities(self, shown: list[Shown]) -> np.ndarray:
        def ask(member: int, rows: np.ndarray) -> np.ndarray:
            return self.members[member].logits([shown[row] for row in rows])

        return self.vote.poll(ask, len(shown))

    def _logits(self, shown: list[Shown]) -> np.ndarray:
        return np.stack([member.logits(shown) for member in self.members.values()], 1)
