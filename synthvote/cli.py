"""The command line. Commands import their stage when called, so that `--help` does not wait for torch."""

import ctypes
import gc
import json
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import synthvote
from synthvote.budget.clock import Clock, read_duration

if TYPE_CHECKING:
    from synthvote.run_folder import RunFolder

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)

METRIC_NAMES = "robust_auc, auc, accuracy, balanced_accuracy, f1 or log_loss"

Data = Annotated[Path, Argument(metavar="DATA", help="Class folders, a train/test tree, or a CSV of paths and labels.")]
Run = Annotated[Path, Option("--run", metavar="DIR", help="The run folder.")]
Recipe = Annotated[
    str | None, Option(metavar="NAME|FILE", help="quick, default, gpu, a published recipe, or a TOML file.")
]
Budget = Annotated[str | None, Option(metavar="TIME", help="Make the best use of this time, as in 90s, 20m or 2h.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any recipe key; repeatable.")]
Folds = Annotated[int | None, Option(min=2, metavar="K", help="Number of folds.  [default: 5]")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seed of folds, views and training.  [default: 0]")]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Rows with one value in this column share a fold.")]
AiClass = Annotated[str | None, Option(metavar="LABEL", help="Which of two classes is AI, if their names do not say.")]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, mps, cuda or cuda:N.")]
Metric = Annotated[str | None, Option(metavar="NAME", help=f"What final_score measures: {METRIC_NAMES}.")]
Views = Annotated[
    Literal["degraded", "clean"] | None, Option(help="What the test images are like.  [default: degraded]")
]
Like = Annotated[Path | None, Option(metavar="SAMPLE", help="Copy this sample submission's columns, ids and order.")]
Values = Annotated[Literal["labels", "probabilities"] | None, Option(help="Default: what the run's metric takes.")]
Fast = Annotated[bool, Option("--fast", help="Take the shortcuts that cost at most a point of score; prints the cost.")]
Force = Annotated[bool, Option("--force", help="Replace an existing output.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"synthvote {synthvote.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Is this image real, and if not, which generator made it? From labelled images to a submission."""


@app.command()
def demo(run: Run = Path("runs/demo"), recipe: Recipe = None, device: Device = "auto") -> None:
    """Try the whole job on generated practice images."""
    from synthvote import pipeline

    pipeline.demo(run, recipe or "quick", device)


@app.command("run")
def run_all(
    data: Data,
    run: Run,
    test: Annotated[Path | None, Option(metavar="IMAGES", help="Images to write a submission for.")] = None,
    like: Like = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Default: submission.json or .csv in the run.")] = None,
    values: Values = None,
    force: Force = False,
    recipe: Recipe = None,
    budget: Budget = None,
    assignments: Assignments = None,
    metric: Metric = None,
    views: Views = None,
    folds: Folds = None,
    seed: Seed = None,
    group: Group = None,
    ai_class: AiClass = None,
    device: Device = "auto",
) -> None:
    """Fold, train, tune, report and, with --test, write a submission."""
    if test is None and (like or output or values):
        raise typer.BadParameter("--like, --output and --values need --test")
    try:
        clock = None if budget is None else Clock(read_duration(budget))  # before the imports, which count
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--budget") from None
    from synthvote import pipeline
    from synthvote.infer import Submission
    from synthvote.planning import Request

    settings = _with_flags(assignments, folds=folds, seed=seed, metric=metric, views=views)
    request = Request(data, recipe, settings, group=group, ai_class=ai_class, device=device, budgeted=bool(clock))
    submission = Submission(test, output, like, values, force) if test else None
    pipeline.run_all(_folder(run), request, submission, clock)


@app.command()
def train(
    data: Data,
    run: Run,
    recipe: Recipe = None,
    backbone: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="efficientnet, convnext, vit, a member or a timm name; repeatable."),
    ] = None,
    fold: Annotated[int | None, Option(min=0, metavar="K", help="Train only this fold, counted from 0.")] = None,
    assignments: Assignments = None,
    folds: Folds = None,
    seed: Seed = None,
    group: Group = None,
    ai_class: AiClass = None,
    device: Device = "auto",
) -> None:
    """Train the members and folds that are missing."""
    from synthvote.planning import Request
    from synthvote.train import train

    settings = _with_flags(assignments, folds=folds, seed=seed)
    train(_folder(run), Request(data, recipe, settings, backbone or [], fold, group, ai_class, device))


@app.command()
def tune(run: Run, metric: Metric = None, views: Views = None) -> None:
    """Tune the vote on saved logits; write ensemble.json and score.json."""
    from synthvote.tune import tune

    tune(_folder(run), metric, views)


@app.command()
def infer(
    images: Annotated[Path, Argument(metavar="IMAGES", help="A folder, a CSV of paths, or one image.")],
    run: Run,
    output: Annotated[Path, Option(metavar="FILE", help="The submission: .json or .csv.")],
    like: Like = None,
    values: Values = None,
    fast: Fast = False,
    force: Force = False,
    device: Device = "auto",
) -> None:
    """Write a submission."""
    from synthvote.infer import Submission, infer

    infer(_folder(run), Submission(images, output, like, values, force), device, fast)


@app.command()
def evaluate(data: Data, run: Run, fast: Fast = False, device: Device = "auto") -> None:
    """Score a labelled set under every condition."""
    from synthvote.evaluate import evaluate

    evaluate(_folder(run), data, device, fast)


@app.command()
def score(
    submission: Annotated[Path, Argument(metavar="SUBMISSION", help="A .json or .csv submission.")],
    solution: Annotated[Path, Argument(metavar="SOLUTION", help="A CSV of ids and labels, or labelled folders.")],
    metric: Metric = None,
    ai_class: AiClass = None,
) -> None:
    """Score any submission as the organisers would; prints JSON."""
    from submissions.grading import grade

    typer.echo(json.dumps(grade(submission, solution, metric or "auto", ai_class), indent=2))


@app.command()
def report(run: Run) -> None:
    """Show which generators the vote confuses."""
    from synthvote.analysis.report import report

    report(_folder(run))


def main(command: str | None = None) -> None:
    """The whole program or, for the scripts in the repository's root, one command of it."""
    # The hub's client would log each retry of a download that we report in one line.
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_MININTERVAL", "10")  # a log keeps every redraw of a progress bar
    _reuse_freed_memory()
    gc.set_threshold(100_000)  # importing torch and reading a large table make millions of objects, and little garbage
    program = typer.main.get_command(app)
    try:
        (program.commands[command] if command else program)()  # type: ignore[attr-defined]
    except (OSError, ValueError) as error:
        _fail(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error))
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        _fail("the GPU ran out of memory; try --set checkpointing=true, or a lower batch_size with accumulate")


def _fail(message: str) -> None:
    typer.echo(f"error: {' '.join(message.splitlines())}", err=True)
    sys.exit(1)


def _reuse_freed_memory() -> None:
    """glibc returns each large tensor to the system, and faulting it in again costs a CPU run up to a third."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)


def _folder(path: Path) -> "RunFolder":
    from synthvote.run_folder import RunFolder

    return RunFolder(path)


def _with_flags(assignments: list[str] | None, **flags: object) -> list[str]:
    return [*(assignments or []), *(f"{key}={value}" for key, value in flags.items() if value is not None)]
