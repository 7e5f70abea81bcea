"""Which upgrade a budget buys next, and which folds' scores may count it.

A choice made on all rows would flatter the score of those rows. So every choice is made again without each fold,
and a fold is scored with an upgrade only if the other folds chose it too.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ensemble.tuning import OutOfFold, likeliest_vote
from submissions.metrics import Metric, find_metric
from synthvote.console import say
from synthvote.fitting import USEFUL_SIZE, Shares
from synthvote.recipe import upgrade_layer
from synthvote.spender import Spender
from synthvote.tune import complete_members, out_of_fold

# Below this an upgrade would hardly differ from the member that it builds on.
LEANEST: Shares = {"size": USEFUL_SIZE, "work": 0.25}
# So that a member which the vote ignores is still built on in the end.
LEAST_WEIGHT = 0.02


@dataclass(frozen=True)
class Market:
    """`seconds` has the training time of each member of `rows`; `parents` has each upgrade's `after`."""

    rows: OutOfFold
    metric: Metric
    seconds: Mapping[str, float]
    parents: Mapping[str, str]
    affordable: Callable[[str], bool]

    def choose(self, taken: Collection[str], without_fold: int | None = None) -> str | None:
        """The first affordable upgrade of the line that has the most weight in the vote for the time spent on it."""
        vote = likeliest_vote(self.rows[self.rows.fold != without_fold], self.metric)
        weights = dict(zip(self.seconds, vote.weights, strict=True))

        def worth(upgrade: str) -> float:
            line = self._line(self.parents[upgrade])
            return (LEAST_WEIGHT + sum(weights[name] for name in line)) / sum(self.seconds[name] for name in line)

        offers = [name for name, parent in self.parents.items() if parent in self.seconds and name not in taken]
        ranked = sorted(offers, key=worth, reverse=True)
        return next((name for name in ranked if name in self.seconds or self.affordable(name)), None)

    def _line(self, member: str) -> list[str]:
        """A member and the trained upgrades that build on it."""
        children = [name for name, parent in self.parents.items() if parent == member and name in self.seconds]
        return [member, *(name for child in children for name in self._line(child))]


def buy_upgrades(spender: Spender) -> None:
    run, ledger = spender.run, spender.ledger
    parents = {name: upgrade["after"] for name, upgrade in spender.plan.recipe.upgrades.items()}
    while parents and spender.left() > 0.05 * spender.clock.budget:
        recipe, trained = spender.plan.recipe, complete_members(run)
        market = Market(
            out_of_fold(run, trained),
            find_metric(recipe.metric, views=recipe.views),
            {name: run.training_seconds(name) for name in trained},
            parents,
            functools.cache(functools.partial(_affordable, spender)),
        )
        if (name := market.choose(recipe.members)) is None:
            return
        given = [member for member in recipe.members if member not in ledger.bought]
        for fold in range(recipe.folds):
            earned = ledger.earned.setdefault(str(fold), [])
            earned += filter(None, [market.choose(given + earned, without_fold=fold)])
        ledger.bought.append(name)
        asked = {name: upgrade_layer(spender.plan.record["asked"], name)}
        spender.adopt(f"Upgrade of {parents[name]}", spender.fit(asked, LEANEST), asked)
        try:
            spender.download(spender.plan.recipe.members[name])
            spender.train(name, stop_when_late=True)
        except (OSError, ValueError) as error:  # no time, disk or network, or it diverged; the vote can do without it
            say(f"{name} is given up: {error}")
            spender.discard(name)
            del parents[name]


def _affordable(spender: Spender, name: str) -> bool:
    plan, fitter = spender.plan, spender.fitter
    parent, asked = plan.recipe.upgrades[name]["after"], plan.record["asked"]
    resolve = spender.resolver(upgrade_layer(asked, name))
    crops_show_all = resolve().view.fit == "crop" and int(resolve().size) >= plan.dataset.side
    usual, before = (
        each.model_dump(exclude={"scale", "max_size"}) for each in (resolve(), plan.recipe.members[parent])
    )
    if crops_show_all or usual == before:
        return False
    fitter.costs.time(parent, plan.recipe.members[parent])
    if fitter.costs.at_least(leanest := resolve(**LEANEST), like=parent) > spender.left():
        return False
    fitter.costs.time(name, leanest)
    return fitter.fits({name: leanest}, spender.left())
