"""Whoever spends a budget: knows the time left, fits members to it, trains them, and keeps the plan saved."""

import functools
import math
import shutil
from collections.abc import Mapping
from dataclasses import replace

from models.costs import Costs
from models.feature_rows import count_rows
from models.members import resolve
from models.settings import MemberSettings
from synthvote.budget.clock import Clock
from synthvote.budget.fitting import MOST_WORK, Cut, Fitter, Members, Resolve
from synthvote.console import duration, show_plan
from synthvote.machine import feature_room, free_memory
from synthvote.settings import RecipeTable, ResolvedRecipe
from synthvote.training.checks import usable_folds
from synthvote.training.planning import amend, save_plan
from synthvote.training.stage import Job
from synthvote.weights import download

# Shares of the budget: where a plan aims to end, where it is made again, and where an upgrade is given up.
AIM, LATE, LIMIT = 0.97, 1.03, 1.08
# With less than this share of the budget to spare, more views or epochs pay better than another member.
WORTH_AN_UPGRADE = 0.15
# A short member's error is mostly noise, so the pace starts as if this share of the budget had gone as estimated.
PACE_PRIOR = 0.1
# Some views repeat within a run, as when the simulator leaves an image alone.
MOST_REUSED = 0.2


class Spender:
    def __init__(self, job: Job, clock: Clock) -> None:
        self.run, self.plan, self.job, self.clock = job.run, job.plan, job, clock
        self.ledger = job.plan.record.ledger()
        clock.started -= self.ledger.spent
        # Heads read their features at random, which is quick only while the system can keep them in memory.
        on_disk = feature_room(job.plan.recipe, job.run.scratch_folder, job.data.images.squares.disk)
        room = min(on_disk, free_memory() * 2 // 3)
        self.fitter = Fitter(Costs(job.data, job.device, clock.budget), room)
        self.estimated = self.taken = PACE_PRIOR * clock.budget

    def left(self, share: float = AIM) -> float:
        """Seconds for training until this share of the budget, with tuning and the report set aside."""
        views, classes = len(self.job.data.view_images), len(self.plan.dataset.classes)
        closing = _closing_seconds(self.plan.recipe, views * classes * (3 if len(self.job.data.splits) > 1 else 1))
        return share * self.clock.budget - self.clock.spent - closing

    def resolver(self, layer: RecipeTable) -> Resolve:
        dataset = self.plan.dataset
        facts = len(dataset.rows), self.plan.side, dataset.classes.detection
        return functools.cache(functools.partial(resolve, MemberSettings(**layer), *facts))

    def fit(self, layers: Mapping[str, RecipeTable], leanest: Cut, more_to_buy: bool, share: float = 1) -> Members:
        """So as to fill the budget. But if their usual settings leave time for an upgrade: those, within `share`."""
        members, budget = {name: self.resolver(layer) for name, layer in layers.items()}, self.clock.budget
        if more_to_buy:
            usual = self.fitter.fit(members, self.left, leanest, most=1)
            if self.left() - self.fitter.seconds(usual) > WORTH_AN_UPGRADE * budget:
                return self.fitter.fit(members, lambda: min(self.left(), share * budget), leanest, most=1)
        return self.fitter.fit(members, self.left, leanest, MOST_WORK)

    def adopt(self, title: str, members: Members, asked: Mapping[str, RecipeTable] = {}) -> None:
        """Make these members part of the saved plan. `asked` has the recipe's keys for any that are new."""
        self.ledger.planned |= {name: self.fitter.seconds({name: settings}) for name, settings in members.items()}
        self.plan = amend(self.plan, members, asked)
        self.save()
        self.show(title, list(members))

    def show(self, title: str, names: list[str]) -> None:
        rows = [(name, self.plan.members[name], self.ledger.planned[name]) for name in names]
        show_plan(f"{title} ({duration(self.clock.spent)} of {duration(self.clock.budget)} spent)", rows)

    def train(self, name: str, stop_when_late: bool = False) -> None:
        started, settings, folds = self.clock.spent, self.plan.members[name], self.missing(name)
        is_new = not self.run.finished_folds(name)
        # A member with finished folds gets its planned time again, even past the budget, or they would be of no use.
        grace = 0 if is_new else LIMIT * self.ledger.planned.get(name, math.inf)

        def watch() -> None:
            if stop_when_late and self.left(LIMIT) < 0 and self.clock.spent - started >= grace:
                raise TimeoutError("the budget has run out")

        download(settings, self.clock)
        self.save()
        training = replace(self.job, plan=self.plan).training(name)
        training.member.tick = watch
        later = [other for other in self.ledger.planned if other != name and not self._is_finished(other)]
        training.train(folds, [self.plan.members[other] for other in later])
        # Features from the store take no time, and say nothing of how long the next member will take.
        # Nor does a member whose learning curve stopped short of the views that were planned for it.
        rows, reused = training.prepared.rows, training.prepared.reused
        is_typical = is_new and reused <= rows * MOST_REUSED and rows in (0, count_rows(self.job.data, settings))
        if is_typical and self.fitter.costs.knows(name, settings):
            self.estimated += self.fitter.costs.seconds(name, settings)
            self.taken += self.clock.spent - started
            self.fitter.pace = self.taken / self.estimated
        self.save()

    def discard(self, name: str) -> None:
        for folder in (self.run.member_folder(name), self.run.progress_folder(name)):
            shutil.rmtree(folder, ignore_errors=True)
        self.ledger.planned.pop(name, None)
        self.ledger.bought = [other for other in self.ledger.bought if other != name]
        self.plan = amend(self.plan, {name: None}, {})
        self.save()

    def missing(self, name: str) -> list[int]:
        return sorted(set(range(self.plan.recipe.folds)) - set(usable_folds(self.run, self.plan.record, name)))

    def _is_finished(self, name: str) -> bool:
        return len(self.run.finished_folds(name)) == self.plan.recipe.folds

    def save(self) -> None:
        self.ledger.spent = self.clock.spent
        self.plan = replace(self.plan, record=self.plan.record.updated(budget=self.ledger))
        if not (saved := save_plan(self.run, self.plan)):
            raise ValueError(f"another command changed {self.run.path} under this budget; give each its own --run")
        self.plan = saved


def _closing_seconds(recipe: ResolvedRecipe, logits: int) -> float:
    """Tuning and the report, as timed on two cores: a fixed part, the bootstrap, and each trial of each member."""
    trials = (recipe.folds + 1) * recipe.trials * len(recipe.members)
    return 3 + 3e-5 * logits + trials * (1e-3 + 2e-8 * logits)
