"""Members cut to the seconds at hand, by their input size and their number of views or epochs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product

from models.costs import Costs
from models.settings import MemberSettings

# Shares of a member's usual size and of its usual work; see `MemberSettings.resolved`.
Shares = dict[str, float]
Resolve = Callable[..., MemberSettings]
Members = dict[str, MemberSettings]

LEANEST: Shares = {"size": 0.25, "work": 0}
MOST_WORK = 4
# Below this share of its size a member adds little to the vote, and pixels gain far more per second than views do.
USEFUL_SIZE = 0.75
SMALL_SIZES = (0.375, 0.5, 0.625)
# From there on, in the order in which they pay.
RAISES = [("work", 0.25), ("size", 0.875), ("size", 1), *[("work", step / 4) for step in range(2, 4 * MOST_WORK + 1)]]


@dataclass
class Fitter:
    """`pace` is how much longer than estimated the members have taken so far."""

    costs: Costs
    disk: int
    pace: float = 1

    def seconds(self, members: Members) -> float:
        return self.pace * sum(self.costs.seconds(name, settings) for name, settings in members.items())

    def fits(self, members: Members, seconds: float) -> bool:
        on_disk = all(self.costs.disk(name, settings) <= self.disk for name, settings in members.items())
        return on_disk and self.seconds(members) <= seconds

    def fit(self, members: Mapping[str, Resolve], left: Callable[[], float], leanest: Shares, most: float) -> Members:
        """The richest settings that fit in `left()` seconds, with at most `most` work; the leanest if none do."""
        if not self.fits(
            chosen := self._timed({name: resolve(**leanest) for name, resolve in members.items()}), left()
        ):
            return chosen
        chosen = {name: resolve(size=USEFUL_SIZE) for name, resolve in members.items()}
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
            if shares[name][dial] < share <= most and self.fits(chosen | {name: members[name](**raised)}, seconds):
                chosen[name], shares[name] = members[name](**raised), raised

        # One good member beats several poor ones, so the recipe's first is served first.
        first, *others = members
        for name, size in [*product([first], SMALL_SIZES), *product(members, [USEFUL_SIZE])]:
            attempt(name, "size", size)
        for (dial, share), name in product(RAISES, [name for name in members if shares[name]["size"] == USEFUL_SIZE]):
            attempt(name, dial, share)
        for size, name in product(SMALL_SIZES, others):
            attempt(name, "size", size)
        return chosen
