"""Which upgrade a budget buys next, and which folds' scores may count it.

A choice made on all rows would flatter the score of those rows. So every choice is made again without each fold,
and a fold is scored with an upgrade only if the other folds chose it too.
"""

import copy
import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ensemble.tuning import OutOfFold, likeliest_vote
from folds.messages import first_sentence
from submissions.metrics import Metric, find_metric
from synthvote.budget.fitting import USEFUL
from synthvote.budget.spender import Spender
from synthvote.console import say
from synthvote.recipe import upgrade_layer
from synthvote.voting.tuned import complete_members
from synthvote.voting.validation import out_of_fold
from synthvote.weights import download

# So that a member which the vote ignores is still built on in the end.
LEAST_WEIGHT = 0.02
# With less than this share of the budget left, timing the upgrades would take most of it.
WORTH_LOOKING = 0.05
SIZE_RULE = {"scale", "max_size"}
# No time, disk, network or GPU memory, or training diverged. The vote can do without an upgrade.
SETBACKS = OSError, ValueError, torch.OutOfMemoryError


@dataclass(frozen=True)
class Market:
    """`seconds` has the training time of each member of `rows`; `parents` has each upgrade's `after`.

    `cost` gives the seconds that an untrained upgrade would take, or infinity if it does not fit.
    """

    rows: OutOfFold
    metric: Metric
    seconds: Mapping[str, float]
    parents: Mapping[str, str]
    cost: Callable[[str], float]

    def choose(self, taken: Collection[str], without_fold: int | None = None) -> str | None:
        """The upgrade with the most expected gain for its own cost.

        An upgrade improves on the line of members that it builds on, so its gain goes with their weight in the vote.
        """
        known = np.array([name in taken for name in self.seconds])
        vote = likeliest_vote(self.rows[self.rows.fold != without_fold], self.metric, known)
        weights = {name: weight for name, weight in zip(self.seconds, vote.weights, strict=True) if name in taken}

        def worth(upgrade: str) -> float:
            line = self._line(self.parents[upgrade], weights)
            cost = self.seconds[upgrade] if upgrade in self.seconds else self.cost(upgrade)
            return (LEAST_WEIGHT + sum(weights[name] for name in line)) / cost

        offers = [name for name, parent in self.parents.items() if parent in weights and name not in taken]
        return max((name for name in offers if worth(name) > 0), key=worth, default=None)

    def _line(self, member: str, among: Collection[str]) -> list[str]:
        """A member and the upgrades that build on it."""
        children = [name for name in among if self.parents.get(name) == member]
        return [member, *(name for child in children for name in self._line(child, among))]


def open_upgrades(spender: Spender) -> list[str]:
    """Those not yet bought that would add something on this data."""
    plan, asked = spender.plan, spender.plan.record.asked

    def adds_something(name: str) -> bool:
        parent = plan.recipe.upgrades[name]["after"]
        own, before = (spender.resolver(upgrade_layer(asked, each))(work_share=1) for each in (name, parent))
        before = plan.members.get(parent, before)
        crops_show_all = own.view.fit == "crop" and own.size >= plan.side
        return not crops_show_all and own.model_dump(exclude=SIZE_RULE) != before.model_dump(exclude=SIZE_RULE)

    return [name for name in plan.recipe.upgrades if name not in plan.recipe.members and adds_something(name)]


def buy_upgrades(spender: Spender) -> None:
    ledger, recipe = spender.ledger, spender.plan.recipe
    begun = [name for name in ledger.bought if name in recipe.members and spender.missing(name)]
    failed = {name for name in begun if not _attempt(spender, name, functools.partial(spender.train, name, True))}
    while spender.left() > WORTH_LOOKING * spender.clock.budget:
        offered = [name for name in open_upgrades(spender) if name not in failed]
        if not offered:
            return say("The recipe has nothing more to spend time on")
        market = _market(spender, offered)
        if (name := market.choose(spender.plan.recipe.members)) is None:
            return say("No further upgrade fits")
        earned = copy.deepcopy(ledger.earned)
        if not _attempt(spender, name, functools.partial(_buy, spender, market, name, len(offered) > 1)):
            failed.add(name)
            if name not in ledger.bought:  # given up, so the folds' choices of this round bought nothing
                ledger.earned = earned


def _market(spender: Spender, offered: list[str]) -> Market:
    run, recipe = spender.run, spender.plan.recipe
    trained = complete_members(run)
    return Market(
        out_of_fold(run, trained),
        find_metric(recipe.metric, views=recipe.views),
        {name: run.training_seconds(name) for name in trained},
        {name: upgrade["after"] for name, upgrade in recipe.upgrades.items() if name in [*offered, *trained]},
        functools.cache(functools.partial(_cost, spender)),
    )


def _buy(spender: Spender, market: Market, name: str, more_to_buy: bool) -> None:
    ledger, recipe = spender.ledger, spender.plan.recipe
    asked = {name: upgrade_layer(spender.plan.record.asked, name)}
    if spender.plan.record.tuned_for == "new_sources":  # the vote is fitted on those
        asked[name] = {"second_folds": True} | asked[name]
    download(spender.resolver(asked[name])(), spender.clock)
    given = [member for member in recipe.members if member not in ledger.bought]
    for fold in range(recipe.folds):
        earned = ledger.earned.setdefault(str(fold), [])
        earned += filter(None, [market.choose(given + earned, without_fold=fold)])
    ledger.bought.append(name)
    spender.adopt(f"Upgrade of {market.parents[name]}", spender.fit(asked, USEFUL, more_to_buy), asked)
    spender.train(name, stop_when_late=True)


def _attempt(spender: Spender, name: str, work: Callable[[], None]) -> bool:
    try:
        work()
    except SETBACKS as error:
        if kept := spender.run.finished_folds(name):
            say(
                f"{name} is set aside: {first_sentence(error)}. Its finished folds ({len(kept)} of "
                f"{spender.plan.recipe.folds}) are kept, and the same command goes on from them "
                "(with --force, if it is to replace a submission)"
            )
        else:
            say(f"{name} is given up: {first_sentence(error)}")
            spender.discard(name)
        return False
    return True


def _cost(spender: Spender, name: str) -> float:
    """At its usual settings. It is affordable if its least useful ones fit."""
    plan, costs = spender.plan, spender.fitter.costs
    parent = plan.recipe.upgrades[name]["after"]
    resolve = spender.resolver(upgrade_layer(plan.record.asked, name))
    leanest = resolve(**vars(USEFUL))
    try:
        costs.time(parent, plan.members[parent])
        if costs.at_least(leanest, parent, plan.members[parent]) > spender.left():
            return math.inf
        costs.time(name, leanest)
    except SETBACKS as error:
        say(f"{name} is passed over: {first_sentence(error)}")
        return math.inf
    fits = spender.fitter.seconds({name: leanest}) <= spender.left()
    return spender.fitter.seconds({name: resolve(work_share=1)}) if fits else math.inf
