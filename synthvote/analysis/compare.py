"""Two runs on the same images, and whether the difference between their scores is more than luck."""

from dataclasses import replace

import numpy as np
import pandas as pd

from folds.splitting.splits import link
from submissions.intervals import difference_interval
from submissions.metrics import find_metric
from synthvote.console import say, show_table
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote


def compare(first: RunFolder, second: RunFolder, metric_name: str | None) -> None:
    runs, recipe = (first, second), first.record().recipe
    for run in runs:
        run.refuse_bundle()
    if not first.classes().are_those_of(second.classes()):
        raise ValueError(f"{first.path} and {second.path} have different classes")
    if recipe.validation != second.record().recipe.validation:
        raise ValueError(f"{first.path} and {second.path} validate under different conditions")
    tables = [run.folds() for run in runs]
    pictures = [table["digest"] + table["label"] for table in tables]
    shared = set(pictures[0]) & set(pictures[1])
    if not shared:
        raise ValueError(f"{first.path} and {second.path} have no labelled image in common")
    # Images that either run keeps together are drawn together.
    own_groups = [f"{number} {group}" for number, table in enumerate(tables) for group in table["group"]]
    groups = np.split(link(pd.concat(pictures).tolist(), own_groups), [len(tables[0])])
    votes = {run: current_vote(run) for run in dict.fromkeys(runs)}
    rows = []
    for run, own, group in zip(runs, pictures, groups, strict=True):
        saved = votes[run].cross_fitted()
        rows.append(replace(saved.rows, group=group[saved.images])[own.isin(shared).to_numpy()[saved.images]])

    metric = find_metric(metric_name or recipe.metric, first.classes().detection, recipe.views)
    change, (low, high) = metric(rows[1]) - metric(rows[0]), difference_interval(rows[1], rows[0], metric, seed=0)
    say(f"On the {len(shared):,} distinct images that both runs have:")
    show_table(["run", metric.name], [[str(run.path), metric(own)] for run, own in zip(runs, rows, strict=True)])
    say(f"\nThe second less the first: {change:+.4f} (95% paired interval {low:+.4f} to {high:+.4f})")
    better = second if (change > 0) == metric.higher_is_better else first
    say("That is within chance" if low <= 0 <= high else f"{better.path} is better")
    if first.record().equaliser != second.record().equaliser:
        say("They equalise differently, so a shortcut may be what separates them")
    if recipe.split != second.record().recipe.split:
        say("Only one of them is scored on unseen generators, which is the harder test")
