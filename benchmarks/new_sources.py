"""Scores and forecasts on test sets from sources that the training set lacks.

python benchmarks/new_sources.py TRAIN TEST [TEST ...] --work DIR

Each TEST has a folder for each class. The kit gets its images under other names and without those folders. Validation
images are drawn from the same places in each class's sorted files, which keeps pairs that are listed in step together.
The first run's minutes are those of training only if the feature store is empty.
"""

import argparse
import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
from commands import new_folder, synthvote

VALIDATION_PER_CLASS = 25


def hide_labels(files: list[Path], folder: Path) -> Path:
    """Copies them into `folder`, and returns a table of their labels that lies outside it."""
    folder.mkdir(parents=True)
    lines = ["id,label"]
    for file in files:
        name = hashlib.sha256(file.read_bytes()).hexdigest()[:16] + file.suffix
        shutil.copyfile(file, folder / name)
        lines.append(f"{name},{file.parent.name}")
    (solution := folder.with_suffix(".csv")).write_text("\n".join(lines))
    return solution


def draw_validation(test: Path, folder: Path) -> list[Path]:
    """Copies some images of each class into `folder`, and returns the others."""
    classes = [sorted(own.iterdir()) for own in sorted(test.iterdir()) if own.is_dir()]
    places = np.random.default_rng(0).permutation(min(map(len, classes)))[:VALIDATION_PER_CLASS]
    drawn = {files[place] for files in classes for place in places}
    for file in drawn:
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / file.parent.name / file.name)
    return [file for files in classes for file in files if file not in drawn]


def measure(train: Path, run: Path, images: Path, solution: Path, *flags: object) -> tuple[float, str]:
    """The submission's AUC, and the forecast as a cell of the table."""
    synthvote("run", train, "--run", run, "--test", images, "--force", *flags)
    auc = json.loads(synthvote("score", run / "submission.json", solution, "--metric", "auc")[0])["final_score"]
    expected = json.loads((run / "score.json").read_text())["expected"]
    return auc, "{:.3f} ({:.2f} to {:.2f})".format(expected["score"], *expected["interval"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("tests", type=Path, nargs="+")
    parser.add_argument("--work", type=new_folder, required=True)
    options = parser.parse_args()
    train, work = options.train, options.work
    _, seconds = synthvote("run", train, "--run", work / "run")
    lines, scores = [], []
    for number, test in enumerate(options.tests):
        own = work / f"test{number}"
        solution = hide_labels(sorted(test.glob("*/*")), own / "all")
        plain, forecast = measure(train, work / "run", own / "all", solution)
        adapted, _ = measure(train, work / "run", own / "all", solution, "--adapt")
        solution = hide_labels(draw_validation(test, own / "labelled"), own / "rest")
        taught, own_forecast = measure(train, own / "run", own / "rest", solution, "--validation", own / "labelled")
        scores.append([plain, adapted, taught])
        lines.append(f"| {test.name} | {plain:.3f} | {forecast} | {adapted:.3f} | {taught:.3f} | {own_forecast} |")
    print(f"The first run took {seconds / 60:.1f} minutes.\n")
    print(
        "| Test set | AUC | `expected` | With `--adapt` | With `--validation` | Its `expected` |\n" + "|---" * 6 + "|"
    )
    print("\n".join(lines))
    print("| Mean | {:.3f} | | {:.3f} | {:.3f} | |".format(*np.mean(scores, 0)))


if __name__ == "__main__":
    main()
