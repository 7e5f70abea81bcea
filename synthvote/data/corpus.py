"""A corpus: quotas of images from several sources, in one folder with one table. Building it can be resumed."""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from folds.audit.duplicates import number_copies
from folds.images.scan import scan_readable
from folds.tables import read_toml
from folds.words import says_ai
from synthvote.console import say, show_table
from synthvote.data.reserve import reserved_rows
from synthvote.data.sources import Source, portions
from synthvote.files import staged, write_json, write_text
from synthvote.run_folder import read_json

COLUMNS = ["path", "label", "generator", "group", "source", "origin"]
# One image that was taken: its columns, its file, its digest and its thumbnail.
JournalRow = dict[str, str]
# So that a source is read hardly further than its quota.
AT_ONCE = 256


class Corpus(BaseModel):
    """docs/corpora.md describes each key."""

    model_config = ConfigDict(extra="forbid")

    seed: NonNegativeInt = 0
    sources: list[Source] = Field(min_length=1)


def build_corpus(file: Path, output: Path) -> None:
    corpus, record = _read(file), output / "corpus.json"
    asked = corpus.model_dump(mode="json")
    if output.exists() and any(not entry.name.startswith(".") for entry in output.iterdir()) and not record.exists():
        raise FileExistsError(f"{output} holds other files; name a new folder")
    if record.exists() and read_json(record) != asked:
        raise ValueError(f"{output} was begun from another corpus file; name a new folder")
    write_json(record, asked)
    # Hidden until it is whole, so that nobody trains on half a corpus.
    work, table = output / ".building", output / "labels.csv"
    with FileLock(output / ".lock"):
        if not table.exists():
            taken: list[JournalRow] = []
            for number, source in enumerate(corpus.sources):
                taken += _take(source, file.parent, (corpus.seed, number), work, {row["digest"] for row in taken})
            _finish(pd.DataFrame(taken), work, table)
        shutil.rmtree(work, ignore_errors=True)
    counts = pd.read_csv(table, dtype=str, na_filter=False).groupby(["source", "label"], sort=False).size()
    show_table(["source", "label", "images"], [[*key, int(count)] for key, count in counts.items()])
    say(f"\nThe corpus is in {output}")


def _read(file: Path) -> Corpus:
    try:
        return Corpus(**read_toml(file))
    except ValidationError as error:
        problem = error.errors()[0]
        raise ValueError(f"{file}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def _take(source: Source, home: Path, seed: tuple[int, int], work: Path, seen: set[str]) -> list[JournalRow]:
    """Each finished portion leaves a journal, and one that has its journal is not fetched again."""
    taken: list[JournalRow] = []
    for number, fetch in enumerate(portions(source, home, seed, pin=work / f"{seed[1]}.json")):
        journal = work / f"{seed[1]}-{number}.json"
        if not journal.exists():
            rows = list(islice(_new_images(fetch(), work, seen), source.quota and source.quota - len(taken)))
            write_json(journal, {"rows": rows})
        taken += (rows := read_json(journal)["rows"])
        seen.update(row["digest"] for row in rows)
        if len(taken) == source.quota:
            break
    if not taken or len(taken) < (source.quota or 0):
        say(f"{source.name} has only {len(taken):,} images to give")
    return [row | {"source": source.name, "group": row["group"] and f"{seed[1]}:{row['group']}"} for row in taken]


def _new_images(rows: pd.DataFrame, work: Path, seen: set[str]) -> Iterator[JournalRow]:
    for start in range(0, len(rows), AT_ONCE):
        part = rows[start : start + AT_ONCE].reset_index(drop=True)
        traits, unreadable = scan_readable(part["file"].tolist())
        for failure in unreadable:
            say(f"Left out, since it cannot be read: {failure}")
        for row in part.join(traits, how="inner").itertuples():
            if row.digest not in seen:
                seen.add(row.digest)
                path = f"images/{row.digest[:2]}/{row.digest}.{row.format.lower()}"
                with staged(work / path, locked=True) as draft:
                    shutil.copyfile(row.file, draft)
                known = {key: getattr(row, key) for key in ("label", "generator", "group", "origin", "digest")}
                yield known | {"file": str(row.file), "path": path, "thumbnail": row.thumbnail.hex()}


def _finish(rows: pd.DataFrame, work: Path, table: Path) -> None:
    if rows.empty:
        raise ValueError("no source gave any image")
    rows = rows.assign(thumbnail=rows["thumbnail"].map(bytes.fromhex))
    copies, reserved = pd.Series(number_copies(rows)).duplicated(), rows.index.isin(reserved_rows(rows).index)
    for left_out, why in [(copies, "resized or recompressed copies"), (reserved, "evaluation-only")]:
        if left_out.any():
            say(f"Left out, as {why}: {left_out.sum():,} images")
    for path in rows["path"][copies | reserved]:
        (work / path).unlink(missing_ok=True)
    is_ai = {label: says_ai(label) for label in rows["label"].unique()}
    if len(is_ai) > 2 and None not in is_ai.values():  # REAL from one source, and nature from another
        rows = rows.assign(label=rows["label"].map(is_ai).map({True: "ai", False: "real"}))
    if (work / "images").exists():
        (work / "images").rename(table.with_name("images"))
    write_text(table, rows[~(copies | reserved)][COLUMNS].to_csv(index=False))
