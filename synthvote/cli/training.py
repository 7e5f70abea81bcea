"""The commands that train members, or bring them into a run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from synthvote.budget.clock import Clock, read_duration
from synthvote.cli.options import (
    Adapt,
    AiClass,
    Assignments,
    Backbones,
    Budget,
    Columns,
    Data,
    Device,
    Extra,
    Folds,
    Force,
    Fpr,
    Group,
    KeepShortcuts,
    Like,
    MeasureUnknown,
    Metric,
    OnUnreadable,
    RealClass,
    Recipe,
    Run,
    Seed,
    Shares,
    Skipping,
    Split,
    Task,
    Validation,
    Values,
    Views,
    hints,
    run_folder,
)

if TYPE_CHECKING:
    from synthvote.settings import RecipeTable


def demo(run: Run = Path("runs/demo"), recipe: Recipe = None, device: Device = "auto") -> None:
    """Try the whole job on generated practice images."""
    from synthvote import pipeline

    pipeline.demo(run, recipe or "quick", device)


def run_all(
    data: Data,
    run: Run,
    test: Annotated[Path | None, Option(metavar="IMAGES", help="Images to write a submission for.")] = None,
    like: Like = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Default: submission.json or .csv in the run.")] = None,
    values: Values = None,
    adapt: Adapt = False,
    shares: Shares = None,
    force: Force = False,
    validation: Validation = None,
    extra: Extra = None,
    recipe: Recipe = None,
    backbone: Backbones = None,
    budget: Budget = None,
    assignments: Assignments = None,
    metric: Metric = None,
    views: Views = None,
    fpr: Fpr = None,
    folds: Folds = None,
    seed: Seed = None,
    group: Group = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    on_unreadable: OnUnreadable = "stop",
    split: Split = None,
    keep_shortcuts: KeepShortcuts = False,
    unknown: MeasureUnknown = False,
    device: Device = "auto",
) -> None:
    """Audit, fold, train, tune, report and, with --test, write a submission."""
    if test is None and (like or output or values or adapt or shares):
        raise typer.BadParameter("--like, --output, --values, --adapt and --shares need --test")
    try:
        clock = None if budget is None else Clock(read_duration(budget))  # before the imports, which count
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--budget") from None
    from synthvote import pipeline
    from synthvote.inference.rule import Rule
    from synthvote.inference.stage import Submission
    from synthvote.training.request import Request

    scoring = {"metric": metric, "views": views, "false_positive_rate": fpr}
    settings = _with_flags(assignments, keep_shortcuts, unknown, folds=folds, seed=seed, split=split, **scoring)
    given = hints(columns, real, group, ai_class, task)
    request = Request(
        data=data,
        recipe=recipe,
        settings=settings,
        backbones=backbone or [],
        hints=given,
        skip_unreadable=on_unreadable != "stop",
        device=device,
        clock=clock,
        extra=extra or [],
        validation=validation,
    )
    submission = None
    if test:
        rule = Rule(shares=shares)
        submission = Submission(
            test, output, like, values, force=force, rule=rule, on_unreadable=on_unreadable, hints=given, adapt=adapt
        )
    pipeline.run_all(run_folder(run), request, submission)


def train(
    data: Data,
    run: Run,
    validation: Validation = None,
    extra: Extra = None,
    recipe: Recipe = None,
    backbone: Backbones = None,
    fold: Annotated[int | None, Option(min=0, metavar="K", help="Train only this fold, counted from 0.")] = None,
    assignments: Assignments = None,
    folds: Folds = None,
    seed: Seed = None,
    group: Group = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    on_unreadable: Skipping = "stop",
    split: Split = None,
    keep_shortcuts: KeepShortcuts = False,
    unknown: MeasureUnknown = False,
    device: Device = "auto",
) -> None:
    """Train the members and folds that are missing."""
    from synthvote.training.request import Request
    from synthvote.training.stage import train

    settings = _with_flags(assignments, keep_shortcuts, unknown, folds=folds, seed=seed, split=split)
    given = hints(columns, real, group, ai_class, task)
    train(
        run_folder(run),
        Request(
            data=data,
            recipe=recipe,
            settings=settings,
            backbones=backbone or [],
            fold=fold,
            hints=given,
            skip_unreadable=on_unreadable == "skip",
            device=device,
            extra=extra or [],
            validation=validation,
        ),
    )


def merge(
    other: Annotated[Path, Argument(metavar="OTHER_RUN", help="A run on the same folds; it is left as it is.")],
    run: Run,
    prefix: Annotated[str, Option(metavar="TEXT", help="Put this before its members' names.")] = "",
) -> None:
    """Copy another run's members and folds into this one."""
    from synthvote.training.merge import merge

    merge(run_folder(other), run_folder(run), prefix)


def _with_flags(assignments: list[str] | None, keep_shortcuts: bool, unknown: bool, **flags: object) -> "RecipeTable":
    """`--set`, and the flags that stand for recipe keys."""
    from synthvote.recipe import read_assignments

    flags |= {"shortcuts": "keep" if keep_shortcuts else None, "unknown": unknown or None}
    return read_assignments(assignments or []) | {key: value for key, value in flags.items() if value is not None}
