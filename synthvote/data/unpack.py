"""Archives and shards, unpacked once into the user's cache, where the usual readers read them."""

import functools
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from filelock import FileLock

from folds.images.decode import IMAGE_SUFFIXES
from folds.manifest import NO_HINTS, NONE, Hints
from folds.readers.inventory import is_hidden, subfolders_of, visible
from folds.readers.legends import legends_in
from folds.readers.shards import SHARD_FOLDER, as_table, class_folders, is_shard, read_shard
from folds.readers.source import list_images
from folds.readers.table_files import TABLE_SUFFIXES, table_name
from folds.split_names import Split, choose_split, split_word
from synthvote.data.archives import extract_all, extract_named, is_archive, most_bytes, too_large
from synthvote.files import clear_cache_drafts, digest, file_stamp, staged, user_folder, write_text

# A folder of shards may have a few pictures for its README.
MOST_IMAGES_BESIDE_SHARDS = 20
SHARD_TABLE = ".shards.csv"


def unpacked(source: Path, split: Split, hints: Hints | None = None) -> Path:
    """`source` itself, or the folder or table that it was unpacked to. A path may lead into an archive.

    `hints` are given where images are wanted, and not only a sample or a solution.
    """
    clear_cache_drafts()
    archive = next((place for place in [source, *source.parents] if is_archive(place)), None)
    if archive:
        folder = _place([archive]) / archive.name
        _once(folder, archive, functools.partial(extract_all, archive))
        source = folder / source.relative_to(archive)
    elif _holds_only_archives(source):
        source = _beside_its_tables(source)
    elif hints and source.is_file() and _lists_packed_images(source, hints):
        source = _beside_its_tables(source.parent) / source.name
    shards = [source] if source.is_file() and is_shard(source) else _shards_in(source)
    if not shards:
        return source
    kept = choose_split(pd.Series([split_word(os.path.relpath(shard, source)) for shard in shards]), split)
    if hints and hints.says("split", NONE):
        kept[:] = True
    if not kept.any():
        raise ValueError(f"{source} has no train split; to use another on purpose, name its file or folder")
    if not kept.all():
        _tell(f"Left out, as not the {split} split: {(~kept).sum():,} of the {len(shards):,} shards in {source}")
    return _unpack_shards(source, [shard for shard, keep in zip(shards, kept, strict=True) if keep], hints or NO_HINTS)


def discard(place: Path) -> None:
    """What `unpacked` gave, if that lies in the cache."""
    if place.is_relative_to(cache := user_folder("cache")):
        shutil.rmtree(cache / place.relative_to(cache).parts[0], ignore_errors=True)


def _tell(text: str) -> None:
    print(text, file=sys.stderr)  # `score` prints nothing but JSON


def _place(files: list[Path], *options: object) -> Path:
    return user_folder("cache") / digest(ascii([*map(file_stamp, files), options]).encode())


def _once(target: Path, source: Path, make: Callable[[Path], object]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / ".lock"):
        if not target.exists():
            _tell(f"Unpacking {source} to {target.parent}, which may be deleted afterwards")
            with staged(target, locked=True) as draft:
                draft.mkdir()
                make(draft)


def _holds_only_archives(folder: Path) -> bool:
    """Beside images or folders of them, archives are only a backup."""
    if not folder.is_dir() or not any(map(is_archive, visible(folder))) or subfolders_of(folder):
        return False
    return not any(file.suffix.lower() in IMAGE_SUFFIXES for file in visible(folder))


def _lists_packed_images(table: Path, hints: Hints) -> bool:
    if table_name(table).suffix.lower() not in {*TABLE_SUFFIXES, ".txt"} or not _holds_only_archives(table.parent):
        return False
    try:
        list_images(table, hints, may_climb=False)
    except ValueError:
        return not is_shard(table)
    return False


def _beside_its_tables(folder: Path) -> Path:
    """A download of several archives, such as `train.zip`, `test.zip` and `train.csv`."""
    files = list(filter(Path.is_file, visible(folder)))

    def make(draft: Path) -> None:
        for file in files:
            if is_archive(file):
                extract_named(file, draft, most_bytes(file), file)
            else:
                shutil.copyfile(file, draft / file.name)

    _once(target := _place(files) / folder.resolve().name, folder, make)
    return target


def _shards_in(folder: Path) -> list[Path]:
    """None in a folder of images, which is told without walking all of it."""
    shards, images = [], 0
    for place, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not is_hidden(name)]
        for file in (Path(place, name) for name in names if not is_hidden(name)):
            images += file.suffix.lower() in IMAGE_SUFFIXES
            if images > MOST_IMAGES_BESIDE_SHARDS:
                return []
            if is_shard(file):
                shards.append(file)
    return sorted(shards, key=lambda shard: shard.parts)  # and not as paths, which ignore case on Windows


def _unpack_shards(source: Path, shards: list[Path], hints: Hints) -> Path:
    """Each shard becomes a folder of numbered images, and all their fields one table."""
    column, parts = hints.columns.get("path"), []
    legends = [legend.file for legend in legends_in(visible(source if source.is_dir() else source.parent))]
    table = _place([*shards, *legends], column) / (source.resolve().name + SHARD_TABLE)
    if table.exists():
        return table
    for number, shard in enumerate(shards):
        folder = table.parent / f"{number}-{shard.name.partition('.')[0]}"
        _once(folder, shard, functools.partial(_write_records, shard, column))
        part = pd.DataFrame(json.loads((folder / "fields.json").read_bytes()))
        part[SHARD_FOLDER] = class_folders(os.path.relpath(shard, source), part)
        parts.append(part.set_axis([f"{folder.name}/{row}" for row in range(len(part))]))
    fields = pd.concat(parts).fillna("")
    if not len(fields):
        raise ValueError(f"{source} holds no images")
    for legend in legends:
        shutil.copyfile(legend, table.with_name(legend.name))
    write_text(table, as_table(fields, column or "path").to_csv(index=False))
    return table


def _write_records(shard: Path, column: str | None, folder: Path) -> None:
    fields, limit = [], most_bytes(shard)
    for row, record in enumerate(read_shard(shard, column)):
        if (limit := limit - len(record.image)) < 0:
            raise ValueError(too_large(shard))
        (folder / str(row)).write_bytes(record.image)
        fields.append(record.fields)
    (folder / "fields.json").write_text(json.dumps(fields))
