"""The train stage under a budget: the recipe's members first, cut to fit, then upgrades while there is time."""

from synthvote.budget import Clock, write_duration
from synthvote.console import duration, say
from synthvote.fitting import LEANEST, Members
from synthvote.spender import LIMIT, Spender
from synthvote.train import Job
from synthvote.upgrades import buy_upgrades

# Covers the next attempt's own timing of the machine, and its noise.
MARGIN = 1.25
# Upgrades outweigh the members that they build on, so when there is time for them, those get only this share of it.
FIRST_SHARE = 0.25


def spend(job: Job, clock: Clock) -> None:
    spender = Spender(job, clock)
    ledger = spender.ledger
    planned = list(ledger.planned) if ledger.seconds == clock.budget else []
    pending = [name for name in dict.fromkeys([*planned, *job.plan.missing]) if spender.missing(name)]
    if planned and ledger.finished and not pending:
        say(f"The budget of {duration(clock.budget)} is spent; a larger one would buy more")
        return spender.save()
    ledger.seconds, ledger.finished = clock.budget, False
    if pending and set(pending) <= set(planned):
        spender.show("Following the saved plan", pending)
        spender.save()
        for name in pending:
            spender.train(name)
    elif pending:
        _train_members(spender, pending)
    buy_upgrades(spender)
    ledger.finished = True
    spender.save()


def _train_members(spender: Spender, names: list[str]) -> None:
    """The cheapest first, so that a vote exists early and the dearest is planned on the most evidence."""
    fitter, budget = spender.fitter, spender.clock.budget
    members = _fit(spender, names, FIRST_SHARE)
    if (lacking := fitter.seconds(members) - spender.left(LIMIT)) > 0:
        raise ValueError(
            "--budget is too small for this data and recipe on this machine; "
            f"the least that would do is --budget {write_duration(MARGIN * (LIMIT * budget + lacking))}"
        )
    for settings in members.values():  # so that a failed download does not come after an hour of training
        spender.download(settings)
    names = sorted(names, key=lambda name: fitter.seconds({name: members[name]}))
    spender.adopt("Plan", {name: members[name] for name in names})
    if spender.plan.recipe.upgrades and spender.left() - fitter.seconds(members) > 0.1 * budget:
        say("The time that is left then goes to the upgrades that out-of-fold scores favour")
    while names:
        spender.train(names.pop(0))
        rest = {name: spender.plan.recipe.members[name] for name in names}
        if rest and fitter.seconds(rest) > spender.left(1.03) and (leaner := _fit(spender, names)) != rest:
            spender.adopt("Slower than timed, so the plan changes", leaner)


def _fit(spender: Spender, names: list[str], share: float = 1) -> Members:
    """A member that has a trained fold must stay as it is."""
    plan, begun = spender.plan, spender.run.finished_folds
    asked, settled = plan.record["asked"]["members"], plan.record["recipe"]["members"]
    return spender.fit({name: (settled if begun(name) else asked)[name] for name in names}, LEANEST, share)
