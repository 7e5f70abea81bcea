"""Whole runs of this checkout and of an earlier one, side by side and each from empty caches. Prints a table.

python benchmarks/against_release.py EARLIER_CHECKOUT --demo --detection DIR --attribution DLMMDD --work DIR
"""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from commands import new_folder, synthvote

HERE = Path(__file__).resolve().parents[1]
# ONNX Runtime has no such switch.
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


class Job(NamedTuple):
    """`truth` is relative to the run, unless it is absolute."""

    title: str
    command: list[object]
    truth: Path


def jobs(options: argparse.Namespace) -> Iterator[Job]:
    if options.demo:
        yield Job("`demo`", ["demo"], Path("practice/test"))
    for folder in options.detection:
        yield Job(folder.name, ["run", folder / "train", "--test", folder / "test"], folder / "test")
    for folder in options.attribution:
        test = "--test", folder / "Data/test.csv", "--like", folder / "sample_submission.csv"
        yield Job(
            folder.name, ["run", folder / "Data/training.csv", *test, "--group", "prompt"], folder / "solution.csv"
        )


def measure(job: Job, checkout: Path, folder: Path) -> tuple[float, str]:
    """Seconds, and the out-of-fold and test scores."""
    run = folder / "run"
    os.environ.update(PYTHONPATH=str(checkout), SYNTHVOTE_HOME=str(folder / "home"))
    _, seconds = synthvote(*job.command, "--run", run)
    os.environ["PYTHONPATH"] = str(HERE)  # both are graded by the same code
    [submission] = run.glob("submission.*")
    graded, _ = synthvote("score", submission, run / job.truth)
    scores = (json.loads(text)["final_score"] for text in [(run / "score.json").read_text(), graded])
    return seconds, ", ".join(f"{score:.4f}" for score in scores)


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=absolute, help="a checkout, whose requirements must be installed too")
    parser.add_argument("--demo", action="store_true")
    parser.add_argument("--detection", type=absolute, nargs="+", default=[], help="each holds train/ and test/")
    parser.add_argument("--attribution", type=absolute, nargs="+", default=[], help="each in the DLMMDD layout")
    parser.add_argument("--avx2", action="store_true", help="hold torch, oneDNN and MKL to AVX2")
    parser.add_argument("--work", type=new_folder, required=True, help="a new folder")
    options = parser.parse_args()
    (work := options.work.resolve()).mkdir(parents=True)
    os.chdir(work)  # Python would import the working folder's packages first
    os.environ.update(ONLY_AVX2 if options.avx2 else {})
    print("| Job | Earlier | Now | Ratio | `final_score` and test score, earlier | Now |\n|---|---|---|---|---|---|")
    for number, job in enumerate(jobs(options)):
        before, scores_before = measure(job, options.earlier, work / f"earlier{number}")
        now, scores_now = measure(job, HERE, work / f"now{number}")
        print(
            f"| {job.title} | {before:.0f} s | {now:.0f} s | {before / now:.1f}x | {scores_before} | {scores_now} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
