"""The report stage: prints the per-generator analysis and writes `report.html` and the tables in `report/`."""

from pathlib import Path

from submissions.scorecard import Scorecard
from synthvote.analysis.confusion import Confusion
from synthvote.analysis.page import PAIRS_SHOWN, render
from synthvote.analysis.pictures import Pictures
from synthvote.console import say, show_table
from synthvote.files import staged, write_table, write_text
from synthvote.run_folder import RunFolder
from synthvote.voting.outside import outside_folder
from synthvote.voting.records import TunedVote
from synthvote.voting.tuned import current_vote

PAIR_COLUMNS = ["generator", "confused_with", "errors", "share_of_errors"]
GENERATOR_COLUMNS = ["generator", "class", "recall", "auc", "rows"]


def report(run: RunFolder) -> Path:
    """The report of a run that cannot be written to goes into the user's cache."""
    run.refuse_bundle()
    tuned = current_vote(run, run.record(), may_save=True)
    _show(tuned.score)
    folder = run.path if tuned.may_write else outside_folder(run)
    try:
        write_report(run, tuned, folder)
    except OSError as error:
        write_report(run, tuned, folder := outside_folder(run))
        say(f"The report is not kept in the run: {error}")
    say(f"\nThe report is {folder / 'report.html'}; its tables and confusion.png are in {folder / 'report'}")
    return folder / "report.html"


def write_report(run: RunFolder, tuned: TunedVote, folder: Path) -> None:
    pictures = Pictures(run, tuned.record)
    confusion = Confusion.from_score(tuned.score)
    tables = folder / "report"
    page = render(run, tuned, pictures)
    write_table(tables / "confusion.csv", ["generator", *confusion.classes], _matrix(confusion))
    with staged(tables / "confusion.png") as draft:
        confusion.draw(draft, f"Out-of-fold, {tuned.score.views} views")
    write_table(tables / "confused_pairs.csv", PAIR_COLUMNS, confusion.pairs())
    write_table(tables / "generators.csv", GENERATOR_COLUMNS, _generators(tuned.score))
    write_text(folder / "report.html", page)
    if pictures.gone:
        say(
            f"{len(pictures.gone):,} of the report's images are no longer in {tuned.record.root}; "
            f"{len(pictures.gone & pictures.earlier.keys()):,} of them keep their picture from the last report. "
            "Run `synthvote train` on them to say where they are now"
        )


def _show(score: Scorecard) -> None:
    confusion = Confusion.from_score(score)
    matrix = _matrix(confusion)
    say(f"\nConfusion matrix (out-of-fold, {score.views} views); columns are the predicted class")
    if len(matrix) > 2 and confusion.generators == confusion.classes:  # full names would not fit across
        numbered = [[f"{number} {name}", *counts] for number, (name, *counts) in enumerate(matrix)]
        show_table(["generator", *map(str, range(len(matrix)))], numbered)
    else:
        show_table(["generator", *confusion.classes], matrix)
    if pairs := confusion.pairs():
        show_table(PAIR_COLUMNS, pairs[:PAIRS_SHOWN])
    show_table(GENERATOR_COLUMNS, _generators(score))


def _matrix(confusion: Confusion) -> list[list[object]]:
    return [[name, *counts] for name, counts in zip(confusion.generators, confusion.counts.tolist(), strict=True)]


def _generators(score: Scorecard) -> list[list[object]]:
    return [[name, part.class_name, part.recall, part.auc, part.rows] for name, part in score.generators.items()]
