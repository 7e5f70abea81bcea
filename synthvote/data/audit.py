"""The audit stage: shortcuts and duplicates, as printed and as `audit.json` holds them."""

from pathlib import Path

import pandas as pd

from folds.audit.shortcuts import Shortcut, find_shortcuts
from folds.dataset import Dataset
from folds.images.scan import scan
from folds.manifest import Hints
from submissions.records import Record
from synthvote.console import say, show_table
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.copies import copies_in
from synthvote.data.survey import Survey, describe, on_keeping_shortcuts
from synthvote.files import refuse_to_replace, write_json


class CopySet(Record):
    """The files that show one picture, and the label of each."""

    paths: list[str]
    labels: list[str]

    @property
    def is_conflicting(self) -> bool:
        return len(set(self.labels)) > 1


class CopyPair(Record):
    """An image of another set, and the training image that it copies."""

    path: str
    original: str
    exact: bool


class Overlap(Record):
    images: int
    pairs: list[CopyPair]


class Duplicates(Record):
    exact: int
    near: int
    conflicting: int
    sets: list[CopySet]
    against: Overlap | None = None


class Findings(Record):
    images: int
    shortcuts: list[Shortcut]
    duplicates: Duplicates
    test: Survey | None = None


def audit(
    data: Path, against: Path | None, output: Path | None, force: bool, hints: Hints, skip_unreadable: bool, recipe: str
) -> None:
    if output:
        refuse_to_replace(output, force or _is_an_audit(output))
    other = reading.images(against).rows if against else None
    dataset = reading.training_set(data, hints, skip_unreadable, any_order=True)
    findings = examine(dataset)
    if other is not None:
        other = _without_audited(dataset.rows, other)
        duplicates = findings.duplicates.updated(against=_overlap(dataset.rows, other))
        findings = findings.updated(duplicates=duplicates, test=_survey(dataset, other, findings, recipe))
    give_account(dataset)
    rows = [[found.feature, found.auc, "shortcut" if found.flagged else ""] for found in findings.shortcuts]
    show_table(["told from", "AUC", ""], rows)
    say("\n" + "\n".join(summary(findings)))
    if output:
        write_json(output, findings.as_json())
        say(f"The findings are in {output}")


def examine(dataset: Dataset) -> Findings:
    rows = dataset.rows
    copies = rows[rows["copy"].duplicated(keep=False)]
    paths, labels = copies["path"].to_numpy(), copies["label"].to_numpy()
    places = sorted(copies.groupby("copy").indices.values(), key=min)
    sets = [CopySet(paths=paths[own].tolist(), labels=labels[own].tolist()) for own in places]
    exact = int(rows["digest"].duplicated().sum())
    duplicates = Duplicates(
        exact=exact,
        near=len(copies) - len(sets) - exact,
        conflicting=sum(found.is_conflicting for found in sets),
        sets=sets,
    )
    return Findings(images=len(rows), shortcuts=find_shortcuts(rows), duplicates=duplicates)


def flagged(findings: Findings) -> list[str]:
    return [found.feature for found in findings.shortcuts if found.flagged]


def summary(findings: Findings) -> list[str]:
    found = [f"{each.feature} (AUC {each.auc:.2f})" for each in findings.shortcuts if each.flagged]
    copies = findings.duplicates
    lines = [
        f"Shortcuts: the label can be told from {', '.join(found)}" if found else "Shortcuts: none found",
        f"Duplicates: {copies.exact:,} exact and {copies.near:,} near; "
        f"{copies.conflicting:,} pictures have conflicting labels",
    ]
    if overlap := copies.against:
        lines.append(f"Of the other set's {overlap.images:,} images, {len(overlap.pairs):,} are copies of these")
    if findings.test:
        lines += describe(findings.test)
    if findings.test and findings.test.shares_shortcuts is not None:
        lines.append(on_keeping_shortcuts(findings.test))
    return lines


def _survey(dataset: Dataset, test: pd.DataFrame, findings: Findings, recipe: str) -> Survey | None:
    """Through the recipe's first member. The rest of the audit needs no model, and stands without it."""
    from augment.conditions import usual_suite  # here, since an audit without a test set needs no torch
    from augment.equalise import Equaliser
    from models.device import choose_device
    from models.probe import Probe
    from synthvote.data.scout import Scout
    from synthvote.recipe import first_member

    member = first_member(recipe)
    try:
        probe = Probe(member, dataset.side, choose_device())
    except OSError as error:
        say(f"The test images' content is not compared with the training set's: {error}")
        return None
    scout = Scout(dataset.rows, Equaliser(), lambda: probe, seed=0)
    return scout.survey(test, usual_suite(dataset.classes.detection), flagged(findings), stamp="", most=len(test))


def _without_audited(rows: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The other set may be the whole download, of which the audited files are a part."""
    other = other[~other["file"].map(Path.resolve).isin(set(map(Path.resolve, rows["file"])))].reset_index(drop=True)
    if other.empty:
        raise ValueError("--against names the very files that are audited; give the test set")
    return other


def _overlap(rows: pd.DataFrame, other: pd.DataFrame) -> Overlap:
    pairs = copies_in(rows, other.join(scan(other["file"].tolist())))
    return Overlap(images=len(other), pairs=[CopyPair(**pair) for pair in pairs.to_dict("records")])


def _is_an_audit(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return b'"shortcuts": [' in content.read(100)
