"""The commands that tune the vote and look into its scores."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from synthvote.cli.options import (
    Force,
    Fpr,
    Metric,
    Run,
    Views,
    run_folder,
)


def tune(run: Run, metric: Metric = None, views: Views = None, fpr: Fpr = None) -> None:
    """Tune the vote on saved logits; write ensemble.json and score.json."""
    from synthvote.voting.stage import tune

    tune(run_folder(run), metric, views, fpr)


def add(
    name: Annotated[str, Argument(metavar="NAME")],
    run: Run,
    oof: Annotated[Path, Option(metavar="FILE", help="Out-of-fold probabilities for every training image, by id.")],
    test: Annotated[Path, Option(metavar="FILE", help="Probabilities for the test images, by id.")],
    force: Force = False,
) -> None:
    """Let another model's predictions join the vote."""
    from synthvote.voting.guests import add_guest

    add_guest(run_folder(run), name, oof, test, force)


def report(run: Run) -> None:
    """Write report.html, and show which generators the vote confuses."""
    from synthvote.analysis.report import report

    report(run_folder(run))


def compare(
    first: Annotated[Path, Argument(metavar="RUN")],
    second: Annotated[Path, Argument(metavar="OTHER_RUN")],
    metric: Metric = None,
) -> None:
    """Is one run better than another? Prints a paired interval."""
    from synthvote.analysis.compare import compare

    compare(run_folder(first), run_folder(second), metric)
