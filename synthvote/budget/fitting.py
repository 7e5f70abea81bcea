"""Members cut to the seconds at hand, by their backbone, their input size and their number of views or epochs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product

from models.costs import Costs
from models.settings import ResolvedMember

Resolve = Callable[..., ResolvedMember]
Members = dict[str, ResolvedMember]


@dataclass(frozen=True)
class Cut:
    """Shares of a member's usual size and work, and whether it takes its `smaller_backbone`; see `resolve`."""

    size_share: float
    work_share: float
    smaller: bool = False


# Below this share of its size a member adds little to the vote, and a smaller backbone does better.
USEFUL_SIZE = 0.75
SMALL_SIZES, LARGE_SIZES = (0.375, 0.5, 0.625), (0.875, 1)
LEANEST, USEFUL = Cut(0.25, 0, smaller=True), Cut(USEFUL_SIZE, 0.25)
MOST_WORK = 4


@dataclass
class Fitter:
    """`pace` is how much longer than estimated the members have taken so far; `room` is in bytes, for features."""

    costs: Costs
    room: int
    pace: float = 1

    def seconds(self, members: Members) -> float:
        return self.pace * sum(self.costs.seconds(name, settings) for name, settings in members.items())

    def fit(self, members: Mapping[str, Resolve], left: Callable[[], float], leanest: Cut, most: float) -> Members:
        """The richest settings that fit in `left()` seconds, with at most `most` work; the leanest if none do."""
        for start in (USEFUL, leanest):
            chosen = self._timed({name: resolve(**vars(start)) for name, resolve in members.items()})
            if self.seconds(chosen) <= left():
                return self._richest(members, left, start, most)
        return chosen

    def _richest(self, members: Mapping[str, Resolve], left: Callable[[], float], start: Cut, most: float) -> Members:
        """Raised again whenever the choice had to be timed."""
        while True:
            chosen = self._raise(members, left(), start, most)
            if all(self.costs.knows(name, settings) for name, settings in chosen.items()):
                return chosen
            self._timed(chosen)

    def _timed(self, members: Members) -> Members:
        for name, settings in members.items():
            self.costs.time(name, settings)
        return members

    def _raise(self, members: Mapping[str, Resolve], seconds: float, start: Cut, most: float) -> Members:
        """A raise that does not fit is passed over: where decoding is the bottleneck, a later one may be free."""
        cuts = dict.fromkeys(members, start)
        chosen = {name: resolve(**vars(start)) for name, resolve in members.items()}

        def attempt(name: str, cut: Cut) -> None:
            settings = members[name](**vars(cut))
            room = max(self.room, self.costs.table_bytes(name, chosen[name]))
            if self.costs.table_bytes(name, settings) <= room and self.seconds(chosen | {name: settings}) <= seconds:
                chosen[name], cuts[name] = settings, cut

        def enlarge(sizes: Iterable[float], names: Iterable[str]) -> None:
            for size, name in product(sizes, names):
                if size > cuts[name].size_share:
                    attempt(name, replace(cuts[name], size_share=size))

        def add_work(shares: Iterable[float], names: Iterable[str]) -> None:
            for share, name in product(shares, names):
                if cuts[name].work_share < share <= most:
                    attempt(name, replace(cuts[name], work_share=share))

        def take_own_backbone(name: str) -> None:
            for size in (*reversed(LARGE_SIZES), USEFUL_SIZE):
                if cuts[name].smaller and size <= cuts[name].size_share:
                    attempt(name, replace(cuts[name], size_share=size, smaller=False))

        # One good member beats several poor ones, so the recipe's first is served first.
        first, *others = members
        enlarge([*SMALL_SIZES, USEFUL_SIZE], [first])
        take_own_backbone(first)
        enlarge([USEFUL_SIZE], others)
        # From there on, in the order in which they pay.
        useful = [name for name in members if cuts[name].size_share == USEFUL_SIZE]
        add_work([USEFUL.work_share], useful)
        enlarge(LARGE_SIZES, useful)
        for name in others:
            take_own_backbone(name)
        add_work([step / 4 for step in range(2, 4 * MOST_WORK + 1)], useful)
        enlarge(SMALL_SIZES, others)
        return chosen
