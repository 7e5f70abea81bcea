"""Where a corpus's images come from: anything that `train` reads, or a data set on the Hugging Face hub."""

import functools
import shutil
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
import pandas as pd
from huggingface_hub import HfApi
from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from folds.check.other_sets import class_names
from folds.images.decode import IMAGE_SUFFIXES
from folds.manifest import Hints
from folds.messages import first_sentence, some
from folds.readers.inventory import is_hidden
from folds.readers.source import list_images, list_labelled
from folds.readers.table_files import TABLE_SUFFIXES
from folds.split_names import split_of
from folds.words import is_plain, label_key, says_ai
from synthvote.console import say
from synthvote.data.archives import ARCHIVES
from synthvote.data.unpack import discard, unpacked
from synthvote.files import write_json
from synthvote.run_folder import read_json

# Makes rows of `file`, `origin`, `label`, `generator` and `group`, in the order in which they are to be taken.
Portion = Callable[[], pd.DataFrame]
LOCAL_PORTION, HUB_PORTION = 2000, 50


class Source(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    path: Path | None = None
    hub: str | None = None
    revision: str = "main"
    files: str = "*"
    columns: dict[str, str] = {}
    only: str | None = None
    label: str | None = None
    generator: str | None = None
    quota: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.path is None) == (self.hub is None):
            raise ValueError("a source has either a path or a hub name")
        return self

    @property
    def name(self) -> str:
        return self.hub or str(self.path)


def portions(source: Source, home: Path, seed: tuple[int, int], pin: Path) -> Iterator[Portion]:
    """Always the same ones for one seed. `pin` keeps the hub's commit, so that a resumed build reads the same."""
    rng = np.random.default_rng(seed)
    if source.path:
        rows = _rows(source, home / source.path.expanduser(), "", seed)
        for start in range(0, len(rows), LOCAL_PORTION):
            yield rows[start : start + LOCAL_PORTION].copy
        return
    if not pin.exists():
        commit = _ask_hub(source, HfApi().dataset_info, revision=source.revision).sha
        files = _ask_hub(source, HfApi().list_repo_files, repo_type="dataset", revision=commit)
        write_json(pin, {"commit": commit, "files": sorted(files)})
    commit, names = read_json(pin).values()
    names = [name for name in rng.permutation(names).tolist() if _is_wanted(source, name)]
    fetch = functools.partial(_ask_hub, source, HfApi().hf_hub_download, repo_type="dataset", revision=commit)

    opened: list[Path] = []

    def from_shard(name: str) -> pd.DataFrame:
        opened.append(unpacked(Path(fetch(filename=name)), "train", Hints(columns=source.columns)))
        return _rows(source, opened[-1], f"{commit}/{name}/", seed)

    packed = [name for name in names if name.lower().endswith((".parquet", *ARCHIVES))]
    # Beside loose images, `metadata.parquet` is their table.
    if shards := [name for name in packed if split_of(name) != "test" and PurePosixPath(name).stem != "metadata"]:
        for name in shards:
            try:
                yield functools.partial(from_shard, name)
            finally:  # its images are in the corpus by now
                while opened:
                    discard(opened.pop())
    else:
        rows = _loose_rows(source, names, fetch, pin.with_suffix(".files"), seed)
        for start in range(0, len(rows), HUB_PORTION):
            yield functools.partial(_fetched, rows[start : start + HUB_PORTION], fetch, commit)


def _loose_rows(
    source: Source, names: list[str], fetch: Callable[..., str], outline: Path, seed: tuple[int, int]
) -> pd.DataFrame:
    """A repository of images is read as a folder is, from its tables and an empty file in each image's place."""
    for name in names:
        (file := outline / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        if file.suffix.lower() in IMAGE_SUFFIXES:
            file.touch()
        elif (file.suffix.lower() in TABLE_SUFFIXES or "label" in file.name.lower()) and name.count("/") <= 2:
            shutil.copyfile(fetch(filename=name), file)
    try:
        rows = _rows(source, outline, "", seed)
    except ValueError as error:
        raise ValueError(str(error).replace(str(outline), source.name)) from None
    return rows.assign(origin=[file.resolve().relative_to(outline.resolve()).as_posix() for file in rows["file"]])


def _fetched(rows: pd.DataFrame, fetch: Callable[..., str], commit: str) -> pd.DataFrame:
    return rows.assign(
        file=[Path(fetch(filename=name)) for name in rows["origin"]], origin=f"{commit}/" + rows["origin"]
    )


def _is_wanted(source: Source, name: str) -> bool:
    return fnmatch(name, source.files) and not any(map(is_hidden, PurePosixPath(name).parts))


def _rows(source: Source, place: Path, prefix: str, seed: tuple[int, int]) -> pd.DataFrame:
    hints = Hints(columns=source.columns)
    place = unpacked(place, "train", hints)
    try:
        manifest = list_labelled(place, "train", hints)
    except ValueError:
        if source.label is None or source.only is not None:
            raise
        manifest = list_images(place, hints, "train").with_columns(label="", generator="", group="", name="")
    else:
        manifest, names = class_names(manifest, hints)
        manifest = manifest.with_columns(name=manifest.rows["label"].map(names))
    for note in manifest.notes:
        say(f"{source.name}: {note}")
    rows = manifest.rows
    if source.only is not None:
        rows = rows[rows[["label", "name"]].map(label_key).eq(label_key(source.only)).any(axis=1)]
    elif source.label is not None and (others := _contrary(source.label, rows)):
        raise ValueError(f"{source.name} has {some(others)} beside its {source.label} images; choose with `only`")
    if source.label is not None:  # its own classes are then its generators
        rows = rows.assign(
            generator=rows["generator"].where(rows["generator"] != "", rows["name"] if source.only is None else "")
        )
    rows = rows.assign(
        origin=prefix + rows["id"], label=source.label or rows["name"], generator=source.generator or rows["generator"]
    )
    return rows[["file", "origin", "label", "generator", "group"]].sample(
        frac=1, random_state=np.random.default_rng(seed)
    )


def _contrary(label: str, rows: pd.DataFrame) -> list[str]:
    """The source's classes and top folders that say real where `label` says AI, or the other way round."""
    tops = {path.partition("/")[0] for path in rows["path"] if "/" in path}
    names = {*rows["name"], *filter(is_plain, tops)}
    return sorted(name for name in names if {says_ai(name), says_ai(label)} == {True, False})


def _ask_hub(source: Source, call: Callable[..., Any], **options: Any) -> Any:
    try:
        return call(source.hub, **options)
    except Exception as error:  # the hub's client and its HTTP library each raise their own kinds
        raise OSError(
            f"cannot get {source.hub} from the hub ({first_sentence(error)}); the same command resumes"
        ) from error
