"""The command line. Commands import their stage when called, so that `--help` does not wait for torch."""

import ctypes
import gc
import json
import os
import platform
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import synthvote
from synthvote.budget.clock import Clock, read_duration
from synthvote.options import (
    AiClass,
    Assignments,
    Backbones,
    Budget,
    Calibration,
    Columns,
    Data,
    Device,
    Fast,
    Folds,
    Force,
    Fpr,
    Group,
    Guests,
    Images,
    KeepShortcuts,
    Like,
    MeasureUnknown,
    Metric,
    OnUnreadable,
    RealClass,
    Recipe,
    Run,
    Saved,
    Seed,
    Skipping,
    Solution,
    Split,
    Task,
    Threshold,
    Values,
    Views,
    hints,
)

if TYPE_CHECKING:
    from synthvote.run_folder import RunFolder
    from synthvote.settings import RecipeTable

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"synthvote {synthvote.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
    plugin: Annotated[
        list[Path] | None,
        Option(exists=True, dir_okay=False, metavar="FILE", help="Python that adds degradations or metrics."),
    ] = None,
) -> None:
    """Is this image real, and if not, which generator made it? From labelled images to a submission."""
    for file in plugin or []:
        runpy.run_path(str(file))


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
    if test is None and (like or output or values):
        raise typer.BadParameter("--like, --output and --values need --test")
    try:
        clock = None if budget is None else Clock(read_duration(budget))  # before the imports, which count
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--budget") from None
    from synthvote import pipeline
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
    )
    submission = (
        Submission(test, output, like, values, force=force, on_unreadable=on_unreadable, hints=given) if test else None
    )
    pipeline.run_all(_folder(run), request, submission)


@app.command()
def train(
    data: Data,
    run: Run,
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
        _folder(run),
        Request(
            data=data,
            recipe=recipe,
            settings=settings,
            backbones=backbone or [],
            fold=fold,
            hints=given,
            skip_unreadable=on_unreadable == "skip",
            device=device,
        ),
    )


@app.command()
def tune(run: Run, metric: Metric = None, views: Views = None, fpr: Fpr = None) -> None:
    """Tune the vote on saved logits; write ensemble.json and score.json."""
    from synthvote.voting.stage import tune

    tune(_folder(run), metric, views, fpr)


@app.command()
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

    rule = Rule(threshold, calibration, unknown)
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
    )
    infer(_folder(run), submission, device)


@app.command()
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
    evaluate(_folder(run), data, device, fast, condition or [], output, given, on_unreadable == "skip")


@app.command()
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
    typer.echo(json.dumps(grade(submission, solution, metric or "auto", given, threshold), indent=2))


@app.command()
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
    from synthvote.inference.rescoring import calibrate

    calibrate(
        predictions, solution, output, metric or "auto", fpr or 0.05, hints(columns, real, None, ai_class, task), force
    )


@app.command()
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

    rescore(predictions, output, Rule(threshold, calibration), _folder(run) if run else None, force, guests)


@app.command()
def report(run: Run) -> None:
    """Write report.html, and show which generators the vote confuses."""
    from synthvote.analysis.report import report

    report(_folder(run))


@app.command()
def compare(
    first: Annotated[Path, Argument(metavar="RUN")],
    second: Annotated[Path, Argument(metavar="OTHER_RUN")],
    metric: Metric = None,
) -> None:
    """Is one run better than another? Prints a paired interval."""
    from synthvote.analysis.compare import compare

    compare(_folder(first), _folder(second), metric)


@app.command()
def audit(
    data: Data,
    against: Annotated[Path | None, Option(metavar="IMAGES", help="Also look for copies in this test set.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the findings as JSON.")] = None,
    group: Group = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    on_unreadable: Skipping = "stop",
    force: Force = False,
) -> None:
    """Say how the data is understood, and find shortcuts and duplicates."""
    from synthvote.data.audit import audit

    audit(data, against, output, force, hints(columns, real, group, ai_class, task), on_unreadable == "skip")


@app.command()
def match(
    data: Data,
    output: Annotated[Path, Option(metavar="DIR", help="A new folder.")],
    group: Group = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    seed: Annotated[int, Option(min=0, max=2**31, metavar="N", help="Which images of the larger classes stay.")] = 0,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="Its first member judges the sizes.")] = "default",
) -> None:
    """Write a copy with equal sizes, format and class counts."""
    from synthvote.data.matched import write_matched_copy

    write_matched_copy(data, output, hints(columns, real, group, ai_class, task), seed, recipe)


@app.command()
def reserve(images: Images, undo: Annotated[bool, Option("--undo", help="Lift the mark.")] = False) -> None:
    """Mark a set as evaluation-only, so that no copy is trained on."""
    from synthvote.data import reserve

    (reserve.release if undo else reserve.reserve)(images)


@app.command()
def corpus(
    file: Annotated[Path, Argument(metavar="FILE", help="TOML: the sources, with their labels and quotas.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to resume.")],
) -> None:
    """Combine several sources into one data set."""
    from synthvote.data.corpus import build_corpus

    build_corpus(file, output)


@app.command()
def merge(
    other: Annotated[Path, Argument(metavar="OTHER_RUN", help="A run on the same folds; it is left as it is.")],
    run: Run,
    prefix: Annotated[str, Option(metavar="TEXT", help="Put this before its members' names.")] = "",
) -> None:
    """Copy another run's members and folds into this one."""
    from synthvote.training.merge import merge

    merge(_folder(other), _folder(run), prefix)


@app.command()
def add(
    name: Annotated[str, Argument(metavar="NAME")],
    run: Run,
    oof: Annotated[Path, Option(metavar="FILE", help="Out-of-fold probabilities for every training image, by id.")],
    test: Annotated[Path, Option(metavar="FILE", help="Probabilities for the test images, by id.")],
    force: Force = False,
) -> None:
    """Let another model's predictions join the vote."""
    from synthvote.voting.guests import add_guest

    add_guest(_folder(run), name, oof, test, force)


@app.command()
def export(
    run: Run,
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or a .zip.")],
    onnx: Annotated[bool, Option("--onnx", help="Add the whole vote as an ONNX model.")] = False,
    fast: Annotated[bool, Option("--fast", help="Add the speed-ups of infer --fast for this kind of device.")] = False,
    device: Device = "auto",
) -> None:
    """Write a bundle that scores images offline."""
    from synthvote.export.bundle import export

    export(_folder(run), output, onnx, fast, device)


@app.command()
def serve(
    run: Run,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but the loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="SYNTHVOTE_TOKEN", metavar="TEXT", help="What clients must send.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Start the web app and its API."""
    from synthvote.web.server import serve

    serve(_folder(run), host, port, token, device)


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
    except SystemExit as stop:
        if not stop.code and (cluster := sys.modules.get("synthvote.cluster")):
            cluster.leave()
        raise
    except (OSError, ValueError) as error:
        for failure in getattr(error, "failures", []):  # the message names only the first few
            typer.echo(f"unreadable: {failure}", err=True)
        _fail(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error))
    except MemoryError:
        _fail("the memory ran out; try --set cache_memory=0, or a lower batch_size")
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
    from synthvote.export.archive import open_run

    return open_run(path)


def _with_flags(assignments: list[str] | None, keep_shortcuts: bool, unknown: bool, **flags: object) -> "RecipeTable":
    """`--set`, and the flags that stand for recipe keys."""
    from synthvote.recipe import read_assignments

    flags |= {"shortcuts": "keep" if keep_shortcuts else None, "unknown": unknown or None}
    return read_assignments(assignments or []) | {key: value for key, value in flags.items() if value is not None}
