"""The train stage under a budget: the recipe's members first, cut to fit, then upgrades while there is time."""

from synthvote.budget.clock import Clock, write_duration
from synthvote.budget.fitting import LEANEST
from synthvote.budget.spender import LATE, WORTH_AN_UPGRADE, Spender
from synthvote.budget.upgrades import buy_upgrades, open_upgrades
from synthvote.console import duration, say
from synthvote.training.stage import Job
from synthvote.weights import download

# Covers the next attempt's own timing of the machine, and its noise.
MARGIN = 1.25
# Upgrades outweigh the members that they build on, so when there is time for them, those get only this share of it.
FIRST_SHARE = 0.25


def spend(job: Job, clock: Clock) -> None:
    spender = Spender(job, clock)
    ledger = spender.ledger
    missing = [name for name, folds in job.plan.missing.items() if folds]
    if ledger.has_spent(clock.budget) and not missing:
        return say(f"The budget of {duration(ledger.seconds)} is spent; a larger one would buy more")
    members = [name for name in missing if name not in ledger.bought]
    planned = [name for name in ledger.planned if name in members and ledger.seconds == clock.budget]
    settled = list(dict.fromkeys([*planned, *filter(job.run.finished_folds, members)]))
    ledger.seconds, ledger.finished = clock.budget, False
    if planned:
        spender.show("Following the saved plan", planned)
    for name in settled:
        spender.train(name)
    if new := [name for name in members if name not in settled]:
        _plan_and_train(spender, new)
    buy_upgrades(spender)
    ledger.finished = True
    spender.save()


def _plan_and_train(spender: Spender, names: list[str]) -> None:
    """The cheapest first, so that a vote exists early and the dearest is planned on the most evidence."""
    fitter, budget, asked = spender.fitter, spender.clock.budget, spender.plan.record.asked["members"]
    more_to_buy = bool(open_upgrades(spender))
    members = spender.fit({name: asked[name] for name in names}, LEANEST, more_to_buy, FIRST_SHARE)
    if (lacking := fitter.seconds(members) - spender.left(LATE)) > 0:
        raise ValueError(
            "--budget is too small for this data and recipe on this machine; "
            f"the least that would do is --budget {write_duration(MARGIN * (LATE * budget + lacking))}"
        )
    for settings in members.values():  # so that a failed download does not come after an hour of training
        download(settings, spender.clock)
    waiting = sorted(names, key=lambda name: fitter.seconds({name: members[name]}))
    spender.adopt("Plan", {name: members[name] for name in waiting})
    if more_to_buy and spender.left() - fitter.seconds(members) > WORTH_AN_UPGRADE * budget:
        say("The time that is left then goes to the upgrades that out-of-fold scores favour")
    while waiting:
        spender.train(waiting.pop(0))
        rest = {name: spender.plan.members[name] for name in names if name in waiting}
        if rest and fitter.seconds(rest) > spender.left(LATE):
            leaner = spender.fit({name: asked[name] for name in rest}, LEANEST, more_to_buy=False)
            spender.adopt("Slower than timed, so the plan is now", leaner)
