"""The report stage: prints the per-generator analysis and writes it to `report/`."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from synthvote.analysis.confusion import Confusion
from synthvote.console import say, show_table
from synthvote.files import staged, write_text
from synthvote.run_folder import RunFolder, read_json
from synthvote.tune import refresh

PAIRS_SHOWN = 5


def report(run: RunFolder) -> None:
    refresh(run)
    score, folder = read_json(run.score_file), run.path / "report"
    confusion = Confusion.from_score(score)
    title = f"Out-of-fold, {score['views']} views"

    matrix = [[name, *counts] for name, counts in zip(confusion.generators, confusion.counts.tolist(), strict=True)]
    _write_csv(folder / "confusion.csv", ["generator", *confusion.classes], matrix)
    with staged(folder / "confusion.png") as draft:
        confusion.draw(draft, title)
    say(f"\nConfusion matrix ({title.lower()}); columns are the predicted class")
    if len(confusion.classes) > 2 and confusion.generators == confusion.classes:  # full names would not fit across
        numbered = [[f"{number} {name}", *counts] for number, (name, *counts) in enumerate(matrix)]
        show_table(["generator", *map(str, range(len(matrix)))], numbered)
    else:
        show_table(["generator", *confusion.classes], matrix)

    header, pairs = ["generator", "confused_with", "errors", "share_of_errors"], confusion.pairs()
    _write_csv(folder / "confused_pairs.csv", header, pairs)
    if pairs:
        show_table(header, pairs[:PAIRS_SHOWN])

    header = ["generator", "class", "recall", "auc", "rows"]
    generators = [[name, *(part[key] for key in header[1:])] for name, part in score["generators"].items()]
    _write_csv(folder / "generators.csv", header, generators)
    show_table(header, generators)
    say(f"\nThe tables and confusion.png are in {folder}")


def _write_csv(file: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_as_text, row) for row in [header, *rows]])
    write_text(file, text.getvalue())


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as `=cmd` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
