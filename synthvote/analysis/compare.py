"""Two runs on the same images, and whether the difference between their scores is more than luck."""

from dataclasses import replace

import numpy as np
import pandas as pd

from folds.manifest import VALIDATED
from folds.splitting.splits import link
from submissions.intervals import difference_interval
from submissions.metrics import find_metric
from synthvote.console import say, show_table
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote


def compare(first: RunFolder, second: RunFolder, metric_name: str | None) -> None:
    runs = first, second
    for run in runs:
        run.refuse_bundle()
    records = {run: run.record() for run in runs}
    one, other = records[first], records[second]
    if not one.classes.are_those_of(other.classes):
        raise ValueError(f"{first.path} and {second.path} have different classes")
    if one.recipe.validation != other.recipe.validation:
        raise ValueError(f"{first.path} and {second.path} validate under different conditions")
    tables = [run.folds(records[run]) for run in runs]
    pictures = [table["digest"] + table["label"] for table in tables]
    validated = [set(own[table["role"] == VALIDATED]) for own, table in zip(pictures, tables, strict=True)]
    shared = validated[0] & validated[1]
    if not shared:
        raise ValueError(f"{first.path} and {second.path} have no labelled image in common")
    # Images that either run keeps together are drawn together.
    own_groups = [f"{number} {group}" for number, table in enumerate(tables) for group in table["group"]]
    groups = np.split(link(pd.concat(pictures).tolist(), own_groups), [len(tables[0])])
    votes = {run: current_vote(run, record) for run, record in records.items()}
    rows = []
    for run, own, group in zip(runs, pictures, groups, strict=True):
        saved = votes[run].cross_fitted()
        is_shared = own.isin(shared).to_numpy()[saved.images]
        rows.append(replace(saved.rows, group=group[saved.images])[is_shared])

    metric = find_metric(metric_name or one.recipe.metric, one.classes.detection, one.recipe.views)
    change = metric(rows[1]) - metric(rows[0])
    low, high = difference_interval(rows[1], rows[0], metric, seed=0)
    say(f"On the {len(shared):,} distinct images that both runs have:")
    show_table(["run", metric.name], [[str(run.path), metric(own)] for run, own in zip(runs, rows, strict=True)])
    say(f"\nThe second less the first: {change:+.4f} (95% paired interval {low:+.4f} to {high:+.4f})")
    better = second if (change > 0) == metric.higher_is_better else first
    say("That is within chance" if low <= 0 <= high else f"{better.path} is better")
    if one.equaliser != other.equaliser:
        say("They equalise differently, so a shortcut may be what separates them")
    if one.recipe.split != other.recipe.split:
        say("Only one of them is scored on unseen generators, which is the harder test")
