"""What a second try costs: new runs after small changes, beside a first run on an empty feature store.

python benchmarks/iterating.py DLMMDD --work DIR [--recipe NAME]

DLMMDD has `Data/training.csv`, `Data/test.csv` and `solution.csv`. Every run also scores the test images.
"""

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from commands import new_folder, synthvote

MENDED, ADDED = 3, 30


def changes(data: Path, work: Path) -> Iterator[tuple[str, list[object]]]:
    """Each change, and its arguments. The added images are test images, so that run's score means nothing."""
    table = pd.read_csv(data / "Data/training.csv")
    table["path"] = [data.resolve() / path for path in table["path"]]

    mended = table.copy()
    mended.loc[: MENDED - 1, "y"] = (mended["y"][:MENDED] + 1) % mended["y"].nunique()
    mended.to_csv(work / "mended.csv", index=False)
    yield f"{MENDED} labels mended", [work / "mended.csv"]

    added = pd.read_csv(data / "Data/test.csv").merge(pd.read_csv(data / "solution.csv"))[:ADDED]
    # Copied, since images in a test folder are left out of training.
    copies = [shutil.copy(data / path, work.resolve()) for path in added["path"]]
    added = added.assign(ID=table["ID"].max() + 1 + added.index, y=added["TARGET"], path=copies)
    pd.concat([table, added])[table.columns].to_csv(work / "added.csv", index=False)
    yield f"{ADDED} images added", [work / "added.csv"]

    yield "Another label smoothing", [data / "Data/training.csv", "--set", "label_smoothing=0.2"]


def seconds_to_run(data: Path, run: Path, recipe: str, *arguments: object) -> float:
    return synthvote("run", *arguments, "--run", run, "--recipe", recipe, "--test", data / "Data/test.csv")[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=new_folder, required=True, help="a new folder for the runs and the store")
    parser.add_argument("--recipe", default="default")
    options = parser.parse_args()
    data, work = options.data, options.work
    work.mkdir(parents=True)
    os.environ["SYNTHVOTE_HOME"] = str(work / "home")
    first = seconds_to_run(data, work / "first", options.recipe, data / "Data/training.csv")
    print(f"| Run | Seconds | Share |\n|---|---|---|\n| The first | {first:.0f} | |")
    for number, (change, arguments) in enumerate(changes(data, work)):
        seconds = seconds_to_run(data, work / f"again{number}", options.recipe, *arguments)
        print(f"| {change} | {seconds:.0f} | {seconds / first:.0%} |")


if __name__ == "__main__":
    main()
