"""Members cut to the seconds at hand, by their input size and their number of views or epochs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

from models.costs import Costs
from models.settings import ResolvedMember

# Shares of a member's usual size and of its usual work; see `models.members.resolve`.
Shares = dict[str, float]
Resolve = Callable[..., ResolvedMember]
Members = dict[str, ResolvedMember]

LEANEST: Shares = {"size_share": 0.25, "work_share": 0}
MOST_WORK = 4
# Below this share of its size a member adds little to the vote, and pixels gain far more per second than views do.
USEFUL_SIZE = 0.75
SMALL_SIZES = (0.375, 0.5, 0.625)
# From there on, in the order in which they pay.
RAISES = [("work_share", 0.25), ("size_share", 0.875), ("size_share", 1)]
RAISES += [("work_share", step / 4) for step in range(2, 4 * MOST_WORK + 1)]


@dataclass
class Fitter:
    """`pace` is how much longer than estimated the members have taken so far; `room` is in bytes, for features."""

    costs: Costs
    room: int
    pace: float = 1

    def seconds(self, members: Members) -> float:
        return self.pace * sum(self.costs.seconds(name, settings) for name, settings in members.items())

    def fit(self, members: Mapping[str, Resolve], left: Callable[[], float], leanest: Shares, most: float) -> Members:
        """The richest settings that fit in `left()` seconds, with at most `most` work; the leanest if none do."""
        chosen = self._timed({name: resolve(**leanest) for name, resolve in members.items()})
        if self.seconds(chosen) > left():
            return chosen
        chosen = {name: resolve(size_share=USEFUL_SIZE) for name, resolve in members.items()}
        while True:
            self._timed(chosen)
            chosen = self._raise(members, left(), leanest, most)
            if all(self.costs.knows(name, settings) for name, settings in chosen.items()):
                return chosen

    def _timed(self, members: Members) -> Members:
        for name, settings in members.items():
            self.costs.time(name, settings)
        return members

    def _raise(self, members: Mapping[str, Resolve], seconds: float, leanest: Shares, most: float) -> Members:
        """A raise that does not fit is passed over: where decoding is the bottleneck, a later one may be free."""
        shares = dict.fromkeys(members, leanest)
        chosen = {name: resolve(**leanest) for name, resolve in members.items()}

        def attempt(name: str, dial: str, share: float) -> None:
            raised = shares[name] | {dial: share}
            if not shares[name][dial] < share <= most:
                return
            settings = members[name](**raised)
            has_room = self.costs.table_bytes(name, settings) <= max(
                self.room, self.costs.table_bytes(name, chosen[name])
            )
            if has_room and self.seconds(chosen | {name: settings}) <= seconds:
                chosen[name], shares[name] = settings, raised

        # One good member beats several poor ones, so the recipe's first is served first.
        first, *others = members
        for name, size in [*product([first], SMALL_SIZES), *product(members, [USEFUL_SIZE])]:
            attempt(name, "size_share", size)
        for (dial, share), name in product(
            RAISES, [name for name in members if shares[name]["size_share"] == USEFUL_SIZE]
        ):
            attempt(name, dial, share)
        for size, name in product(SMALL_SIZES, others):
            attempt(name, "size_share", size)
        return chosen
