"""The report stage: prints the per-generator analysis and writes `report.html` and the tables in `report/`."""

from pathlib import Path

from synthvote.analysis.confusion import Confusion
from synthvote.analysis.page import PAIRS_SHOWN, render
from synthvote.console import say, show_table
from synthvote.files import staged, write_table, write_text
from synthvote.run_folder import RunFolder, read_json
from synthvote.voting.tuned import refresh


def report(run: RunFolder) -> Path:
    run.refuse_bundle()
    refresh(run)
    score, folder = read_json(run.score_file), run.path / "report"
    confusion = Confusion.from_score(score)
    title = f"Out-of-fold, {score['views']} views"

    matrix = [[name, *counts] for name, counts in zip(confusion.generators, confusion.counts.tolist(), strict=True)]
    write_table(folder / "confusion.csv", ["generator", *confusion.classes], matrix)
    with staged(folder / "confusion.png") as draft:
        confusion.draw(draft, title)
    say(f"\nConfusion matrix ({title.lower()}); columns are the predicted class")
    if len(confusion.classes) > 2 and confusion.generators == confusion.classes:  # full names would not fit across
        numbered = [[f"{number} {name}", *counts] for number, (name, *counts) in enumerate(matrix)]
        show_table(["generator", *map(str, range(len(matrix)))], numbered)
    else:
        show_table(["generator", *confusion.classes], matrix)

    header, pairs = ["generator", "confused_with", "errors", "share_of_errors"], confusion.pairs()
    write_table(folder / "confused_pairs.csv", header, pairs)
    if pairs:
        show_table(header, pairs[:PAIRS_SHOWN])

    header = ["generator", "class", "recall", "auc", "rows"]
    generators = [[name, *(part[key] for key in header[1:])] for name, part in score["generators"].items()]
    write_table(folder / "generators.csv", header, generators)
    show_table(header, generators)
    write_text(page := run.path / "report.html", render(run, score))
    say(f"\nThe report is {page}; its tables and confusion.png are in {folder}")
    return page
