"""What every source is read into, and what a user can say where a source is ambiguous."""

import shlex
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from folds.messages import legible, some

if TYPE_CHECKING:  # a bundle's `predict.py` runs without pandas
    import pandas as pd

Task = Literal["detection", "attribution"]
# A row is scored out of fold; or only trained on; or labelled and from the test's sources; or in a labelled test set.
Role = Literal["validated", "extra", "test_like", "test"]
VALIDATED: Role = "validated"
EXTRA: Role = "extra"
TEST_LIKE: Role = "test_like"
# What `--column ROLE=NAME` can name.
ROLES = "path", "id", "label", "generator", "fold", "split"
# In place of a column's name: there is no such column; the labels are the folders' names.
NONE, FOLDERS = "none", "folders"
# Until a source's tables are joined, its rows have a column that starts so for each column that groups them.
GROUP = "group:"


@dataclass(frozen=True)
class Hints:
    """`--group`, `--ai-class`, `--real-class`, `--column` and `--task`."""

    group: str | None = None
    ai_class: str | None = None
    real_classes: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)
    task: Task | None = None

    def says(self, role: str, word: str) -> bool:
        return self.columns.get(role, "").lower() == word


NO_HINTS = Hints()


def flag(option: str, value: str) -> str:
    """As a message advises it, ready to be pasted into a shell."""
    return f"{option} {shlex.quote(value)}"


def inherit(given: Hints, earlier: Hints) -> Hints:
    """What a command does not say stays as it was, and a blank clears it."""
    both = asdict(earlier) | {key: value for key, value in asdict(given).items() if value not in (None, [], {})}
    both["columns"] = earlier.columns | given.columns
    return Hints(**{key: value for key, value in both.items() if value not in ("", [""])})


@dataclass(frozen=True)
class LabelColumn:
    """A column that looks like labels. `table` is given if it is not the table that the rows come from.

    One that `is_a_sign` has words such as `human` or `sdxl`, which may be about something else.
    """

    header: str
    cells: "pd.Series"
    table: Path | None = None
    is_a_sign: bool = False


@dataclass(frozen=True)
class Legend:
    """A file that gives class numbers their names; or the `problem` for which it cannot be read."""

    file: Path
    names: dict[str, str]
    problem: str = ""


@dataclass(frozen=True)
class Manifest:
    """One row per image: its `id`, its `path` as the user knows it, and its `file`, which is `root / path`.

    A labelled source adds `label`, `generator`, `group` and `fold`, which are text and blank if unknown, a `weight`,
    and a `role`.

    Readers only gather. `label` comes from the first of `label_columns`, or from the folders if there is none, and
    what it means is left to `folds.check`. `notes` say what was left out, and why.
    """

    source: Path
    rows: "pd.DataFrame"
    root: Path = Path()
    label_columns: list[LabelColumn] = field(default_factory=list)
    legends: list[Legend] = field(default_factory=list)
    grouped_by: list[str] = field(default_factory=list)
    # The user named this table, so it may know better than the folders. One that was found may be old predictions.
    is_named: bool = False
    notes: list[str] = field(default_factory=list)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=[*self.notes, *notes])

    def noting_files(self, files: list[str], why: str) -> Self:
        return self.noting(left_out_note(files, why, noun="file")) if files else self

    def with_columns(self, **columns: object) -> Self:
        return replace(self, rows=self.rows.assign(**columns))

    def without(self, left_out: "pd.Series", why: str, advice: str = "") -> Self:
        if not left_out.any():
            return self
        note = left_out_note(self.rows["path"][left_out].tolist(), why, advice)
        return replace(self, rows=self.rows[~left_out]).noting(note)


def left_out_note(paths: list[str], why: str, advice: str = "", noun: str = "image") -> str:
    counted = f"1 {noun}" if len(paths) == 1 else f"{len(paths):,} {noun}s"
    note = f"Left out, as {why}: {counted} ({some(paths, 2 if noun == 'image' else 5)})"
    return legible(f"{note}; {advice}" if advice else note)
