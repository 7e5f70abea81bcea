"""The commands that look into a data set, or make one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from synthvote.cli.options import (
    AiClass,
    Columns,
    Data,
    Force,
    Group,
    Images,
    RealClass,
    Skipping,
    Task,
    hints,
)


def audit(
    data: Data,
    against: Annotated[Path | None, Option(metavar="IMAGES", help="Compare this test set with it.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Write the findings as JSON.")] = None,
    group: Group = None,
    task: Task = None,
    ai_class: AiClass = None,
    real: RealClass = None,
    columns: Columns = None,
    on_unreadable: Skipping = "stop",
    force: Force = False,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="Its first member looks at the test set.")] = "default",
) -> None:
    """Say how the data is understood, and find shortcuts and duplicates."""
    from synthvote.data.audit import audit

    audit(data, against, output, force, hints(columns, real, group, ai_class, task), on_unreadable == "skip", recipe)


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


def reserve(images: Images, undo: Annotated[bool, Option("--undo", help="Lift the mark.")] = False) -> None:
    """Mark a set as evaluation-only, so that no copy is trained on."""
    from synthvote.data import reserve

    (reserve.release if undo else reserve.reserve)(images)


def corpus(
    file: Annotated[Path, Argument(metavar="FILE", help="TOML: the sources, with their labels and quotas.")],
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or one to resume.")],
) -> None:
    """Combine several sources into one data set."""
    from synthvote.data.corpus import build_corpus

    build_corpus(file, output)
