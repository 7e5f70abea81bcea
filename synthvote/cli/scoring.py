"""The commands that score images, or work on saved predictions."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from synthvote.cli.options import (
    Adapt,
    AiClass,
    Calibration,
    Columns,
    Data,
    Device,
    Fast,
    Force,
    Fpr,
    Guests,
    Images,
    Like,
    Metric,
    OnUnreadable,
    RealClass,
    Run,
    Saved,
    Shares,
    Skipping,
    Solution,
    Task,
    Threshold,
    Values,
    hints,
    run_folder,
)


def infer(
    images: Images,
    run: Run,
    output: Annotated[Path, Option(metavar="FILE", help="The submission: .json or .csv.")],
    like: Like = None,
    values: Values = None,
    fast: Fast = False,
    explain: Annotated[bool, Option("--explain", help="Add the label, each member's score and the stability.")] = False,
    threshold: Threshold = None,
    calibration: Calibration = None,
    unknown: Annotated[bool, Option("--unknown", help="Answer 'unknown' where no generator fits well.")] = False,
    shares: Shares = None,
    adapt: Adapt = False,
    guests: Guests = True,
    columns: Columns = None,
    on_unreadable: OnUnreadable = "stop",
    force: Force = False,
    device: Device = "auto",
) -> None:
    """Write a submission."""
    if fast and explain:
        raise typer.BadParameter("--explain needs every member's score, so it cannot be --fast")
    if values == "probabilities" and (threshold or unknown) and not explain:
        raise typer.BadParameter("--threshold and --unknown change labels, not --values probabilities")
    from synthvote.inference.rule import Rule
    from synthvote.inference.stage import Submission, infer

    rule = Rule(threshold, calibration, unknown, shares)
    submission = Submission(
        images,
        output,
        like,
        values,
        force=force,
        fast=fast,
        explain=explain,
        rule=rule,
        on_unreadable=on_unreadable,
        hints=hints(columns),
        guests=guests,
        adapt=adapt,
    )
    infer(run_folder(run), submission, device)


def evaluate(
    data: Data,
    run: Run,
    condition: Annotated[list[str] | None, Option(metavar="NAME", help="Only clean and this one; repeatable.")] = None,
    output: Annotated[Path | None, Option(metavar="DIR", help="Where the tables go.  [default: the run]")] = None,
    fast: Fast = False,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    on_unreadable: Skipping = "stop",
    device: Device = "auto",
) -> None:
    """Score a labelled set under every condition."""
    from synthvote.inference.evaluate import evaluate

    given = hints(columns, real, ai_class=ai_class)
    evaluate(run_folder(run), data, device, fast, condition or [], output, given, on_unreadable == "skip")


def score(
    submission: Saved,
    solution: Solution = None,
    metric: Metric = None,
    threshold: Annotated[float | None, Option(min=0, max=1, metavar="P", help="Call AI what is above this.")] = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
) -> None:
    """Score any submission as the organisers would; prints JSON."""
    from submissions.grading import grade
    from synthvote.data.unpack import unpacked

    solution = solution and unpacked(solution, "test")
    given = hints(columns, real, ai_class=ai_class, task=task)
    result = grade(submission, solution, metric or "auto", given, threshold)
    typer.echo(json.dumps(result.as_json(), indent=2))


def calibrate(
    predictions: Saved,
    output: Annotated[Path, Option(metavar="FILE", help="The calibration, as JSON.")],
    solution: Solution = None,
    metric: Metric = None,
    fpr: Fpr = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    force: Force = False,
) -> None:
    """Fit probabilities and thresholds to your own labelled set."""
    from synthvote.inference.calibrating import calibrate

    calibrate(
        predictions, solution, output, metric or "auto", fpr or 0.05, hints(columns, real, None, ai_class, task), force
    )


def rescore(
    predictions: Saved,
    output: Annotated[Path, Option(metavar="FILE", help="The new predictions: .json or .csv.")],
    threshold: Threshold = None,
    calibration: Calibration = None,
    run: Annotated[Path | None, Option(metavar="DIR", help="For its labels and named thresholds.")] = None,
    guests: Guests = True,
    force: Force = False,
) -> None:
    """Apply another threshold or a calibration to saved predictions."""
    if threshold is None and calibration is None:
        raise typer.BadParameter("give --threshold, --calibration or both")
    from synthvote.inference.rescoring import rescore
    from synthvote.inference.rule import Rule

    rescore(predictions, output, Rule(threshold, calibration), run_folder(run) if run else None, force, guests)
