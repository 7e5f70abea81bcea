"""Run the whole job on a detection set and an attribution set, through the commands, and print a table.

python benchmarks/scores.py --detection CIFAKE --attribution DLMMDD --group prompt --work DIR
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path


def synthvote(*arguments: object) -> tuple[str, float]:
    """What the command printed, and its minutes."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "synthvote", *map(str, arguments)]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(printed, file=sys.stderr)
    return printed, (time.perf_counter() - started) / 60


def detection(data: Path, run: Path, recipe: str) -> str:
    _, minutes = synthvote("run", data, "--run", run, "--recipe", recipe)
    synthvote("evaluate", data, "--run", run)
    return table_row(data, run, minutes, json.loads((run / "evaluation.json").read_text()))


def attribution(data: Path, run: Path, recipe: str, group: str | None) -> str:
    _, minutes = synthvote("run", data, "--run", run, "--recipe", recipe, *(["--group", group] if group else []))
    output, sample = run / "submission.csv", data / "sample_submission.csv"
    synthvote("infer", data / "Data/test.csv", "--run", run, "--like", sample, "--output", output)
    printed, _ = synthvote("score", output, data / "solution.csv")
    return table_row(data, run, minutes, json.loads(printed))


def table_row(data: Path, run: Path, minutes: float, test: dict) -> str:
    def with_interval(score: dict) -> str:
        return "{:.4f} ({:.4f} to {:.4f})".format(score["final_score"], *score["interval"])

    validation = json.loads((run / "score.json").read_text())
    cells = [data.name, validation["metric"], f"{minutes:.1f}", with_interval(validation), with_interval(test)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--detection", type=Path, help="a {train,test}/<class>/ tree")
    parser.add_argument("--attribution", type=Path, help="holds Data/, sample_submission.csv and solution.csv")
    parser.add_argument("--group", help="the attribution table's group column")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--work", type=Path, required=True, help="a new folder for the runs")
    options = parser.parse_args()
    if options.work.exists():
        parser.error(f"{options.work} exists, and folds that are already trained would spoil the timing")
    rows = ["| Data | Metric | Minutes | Validation | Test |", "|---|---|---|---|---|"]
    if options.attribution:
        rows.append(attribution(options.attribution, options.work / "attribution", options.recipe, options.group))
    if options.detection:
        rows.append(detection(options.detection, options.work / "detection", options.recipe))
    print("\n".join(rows))


if __name__ == "__main__":
    main()
