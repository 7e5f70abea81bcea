"""The audit stage: shortcuts and duplicates, as printed and as `audit.json` holds them."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from folds.audit.shortcuts import find_shortcuts
from folds.dataset import Dataset
from folds.images.scan import scan
from folds.manifest import Hints
from synthvote.console import say, show_table
from synthvote.data import reading
from synthvote.data.account import give_account
from synthvote.data.copies import copies_in
from synthvote.files import refuse_to_replace, write_json

Findings = dict[str, Any]


def audit(
    data: Path, against: Path | None, output: Path | None, force: bool, hints: Hints, skip_unreadable: bool
) -> None:
    if output:
        refuse_to_replace(output, force or _is_an_audit(output))
    other = reading.images(against).rows if against else None
    dataset = reading.training_set(data, hints, skip_unreadable, any_order=True)
    findings = examine(dataset)
    if other is not None:
        findings["duplicates"]["against"] = _shared(dataset.rows, other)
    give_account(dataset)
    rows = [[found["feature"], found["auc"], "shortcut" if found["flagged"] else ""] for found in findings["shortcuts"]]
    show_table(["told from", "AUC", ""], rows)
    say("\n" + "\n".join(summary(findings)))
    if output:
        write_json(output, findings)
        say(f"The findings are in {output}")


def examine(dataset: Dataset) -> Findings:
    rows = dataset.rows
    copies = rows[rows["copy"].duplicated(keep=False)]
    sets: dict[int, dict[str, list[str]]] = {}
    for number, path, label in zip(copies["copy"], copies["path"], copies["label"], strict=True):
        found = sets.setdefault(number, {"paths": [], "labels": []})
        found["paths"].append(path)
        found["labels"].append(label)
    exact = int(rows["digest"].duplicated().sum())
    duplicates = {
        "exact": exact,
        "near": len(copies) - len(sets) - exact,
        "conflicting": sum(len(set(found["labels"])) > 1 for found in sets.values()),
        "sets": list(sets.values()),
    }
    return {"images": len(rows), "shortcuts": list(map(asdict, find_shortcuts(rows))), "duplicates": duplicates}


def flagged(findings: Findings) -> list[str]:
    return [found["feature"] for found in findings["shortcuts"] if found["flagged"]]


def summary(findings: Findings) -> list[str]:
    found = [f"{each['feature']} (AUC {each['auc']:.2f})" for each in findings["shortcuts"] if each["flagged"]]
    copies = findings["duplicates"]
    lines = [
        f"Shortcuts: the label can be told from {', '.join(found)}" if found else "Shortcuts: none found",
        f"Duplicates: {copies['exact']:,} exact and {copies['near']:,} near; "
        f"{copies['conflicting']:,} pictures have conflicting labels",
    ]
    if "against" in copies:
        shared = copies["against"]
        lines.append(f"Of the other set's {shared['images']:,} images, {len(shared['pairs']):,} are copies of these")
    return lines


def _shared(rows: pd.DataFrame, other: pd.DataFrame) -> dict[str, Any]:
    # The other set may be the whole download, of which the audited files are a part.
    other = other[~other["file"].map(Path.resolve).isin(set(map(Path.resolve, rows["file"])))].reset_index(drop=True)
    if other.empty:
        raise ValueError("--against names the very files that are audited; give the test set")
    pairs = copies_in(rows, other.join(scan(other["file"].tolist())))
    return {"images": len(other), "pairs": pairs.to_dict("records")}


def _is_an_audit(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return b'"shortcuts": [' in content.read(100)
