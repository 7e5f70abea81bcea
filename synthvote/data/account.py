"""The short account of what was understood of a data set, which every command that reads labels prints."""

from collections.abc import Iterator

from folds.dataset import Dataset
from folds.manifest import EXTRA, TEST_LIKE
from folds.messages import legible, some
from synthvote.console import say, show_table

MOST_CLASSES_SHOWN = 20


def give_account(dataset: Dataset) -> None:
    added = dataset.rows["role"].value_counts()
    dataset = dataset.without(dataset.only(EXTRA, TEST_LIKE).rows.index)
    rows, classes = dataset.rows, dataset.classes
    say(legible(f"Data: {len(rows):,} images of about {dataset.side} px from {dataset.source}"))
    say(f"Task: {_task(dataset)}")
    counts, examples = rows["label"].value_counts(), rows.groupby("label")["path"].first()
    table = [
        [_shown(label, name), "real" if index in classes.real else "AI", int(counts[label]), examples[label]]
        for index, (label, name) in enumerate(zip(classes.labels, classes.names, strict=True))
        if label in counts
    ]
    header = ["class", "is", "images", "example"]
    if not classes.real:
        header, table = [header[0], *header[2:]], [[row[0], *row[2:]] for row in table]
    show_table(header, table[:MOST_CLASSES_SHOWN])
    say(f"  and {len(table) - MOST_CLASSES_SHOWN:,} more\n" if table[MOST_CLASSES_SHOWN:] else "")
    for line in _details(dataset):
        say(legible(line))
    if EXTRA in added:
        say(f"Extra: {added[EXTRA]:,} images are trained on and never validated")
    if TEST_LIKE in added:
        say(f"Validation: {added[TEST_LIKE]:,} images like the test's are trained on, and decide the vote out of fold")


def _task(dataset: Dataset) -> str:
    classes, evidence = dataset.classes, dataset.evidence
    if dataset.is_unsettled:
        return f"not settled. {evidence}"
    if classes.detection:
        upside_down = f". `pred` is P(AI), and not P({classes.labels[0]})" if classes.one_is_real else ""
        return f"detection. {classes.labels[1]!r} is AI, by {evidence}{upside_down}"
    if classes.real:
        real = some(repr(classes.labels[index]) for index in classes.real)
        return f"attribution. {real} is real and the rest AI, by {evidence}. --task detection tells only those apart"
    return "attribution. No class says that it is real, so there is no P(AI). If one is, name it with --real-class"


def _shown(label: str, name: str) -> str:
    return label if name == label else f"{label} ({name})"


def _details(dataset: Dataset) -> Iterator[str]:
    rows = dataset.rows
    if len(named := rows["generator"][rows["generator"] != ""].value_counts(sort=False)):
        yield f"Generators and sources: {some((f'{name} {count:,}' for name, count in named.items()), 12)}"
    by = f" by {' and '.join(dataset.grouped_by)}" if dataset.grouped_by else ""
    copies = int(rows["copy"].duplicated().sum())
    yield f"Groups: {rows['group'].nunique():,} groups{by}; {copies:,} duplicate images are grouped with their twins"
    yield from dataset.notes
