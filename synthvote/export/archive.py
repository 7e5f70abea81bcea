"""A bundle as one zip file."""

import zipfile
from pathlib import Path

from synthvote.data.unpack import unpacked
from synthvote.run_folder import RunFolder


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def write_zip(folder: Path, file: Path) -> None:
    """With no wrapping folder, as competitions ask. Weights hardly compress, so they are only stored."""
    with zipfile.ZipFile(file, "w") as archive:
        for member in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.write(member, member.relative_to(folder))


def open_run(path: Path) -> RunFolder:
    """A run or bundle folder as it is. A zipped bundle is unpacked into the user's cache, once."""
    if not (is_zip(path) and path.is_file()):
        return RunFolder(path)
    folder = unpacked(path, "test")
    records = [*folder.glob("run.json"), *folder.glob("*/run.json")]
    if len(records) != 1 or not (bundle := RunFolder(records[0].parent)).is_bundle():
        raise ValueError(f"{path} is no bundle that `synthvote export` wrote; if it holds a run, unpack it first")
    return bundle
