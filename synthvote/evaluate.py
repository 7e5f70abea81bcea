"""The evaluate stage: a labelled set, scored under every condition."""

from pathlib import Path

import numpy as np

from augment.conditions import CHALLENGE, CLEAN, SUITES
from folds.dataset import read_test_set
from submissions.metrics import Predictions, find_metric
from submissions.scorecard import by_condition, scorecard
from synthvote.console import say, show_conditions, show_final
from synthvote.files import write_json
from synthvote.predictor import Predictor
from synthvote.run_folder import RunFolder


def evaluate(run: RunFolder, data: Path, device: str, fast: bool = False) -> None:
    """`final_score` is defined as in `score.json`, so the two can be compared."""
    recipe, predictor = run.record()["recipe"], Predictor(run, device, fast)
    dataset = read_test_set(data, predictor.classes)
    table, classes = dataset.rows, dataset.classes
    metric = find_metric(recipe["metric"], len(classes), recipe["views"])
    if metric.name.endswith("auc") and table["label"].nunique() < 2:
        raise ValueError(f"{dataset.source} has only one class, and {metric.name} needs two")
    say(f"Data: {len(table):,} images from {dataset.source}\n{predictor}")
    if seen := int(table["digest"].isin(run.folds()["digest"]).sum()):
        say(f"Warning: {seen:,} of these images were trained on, so the scores below are too high")

    suite = SUITES[recipe["validation"]]
    names = list(dict.fromkeys([CLEAN, *CHALLENGE, *suite]))
    views = table.iloc[np.repeat(np.arange(len(table)), len(names))]
    rows = Predictions(
        classes.encode(views["label"], dataset.source),
        np.tile(np.arange(len(names)), len(table)),
        views["group"].to_numpy(),
        *predictor.score(table["file"].tolist(), names),
    )
    counted = np.isin(names, [CLEAN, *suite])[rows.condition]
    score = scorecard(rows[counted], metric, classes, names, views["generator"].to_numpy()[counted], recipe["seed"])
    score |= {"conditions": by_condition(rows, metric, names), "images": len(table), "trained_on": seen}
    output = run.path / ("fast" if fast else "") / "evaluation.json"
    write_json(output, score)
    show_conditions(score)
    show_final(score, f"on {dataset.source}")
    say(f"Scores are in {output}")
