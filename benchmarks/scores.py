"""Score against time: the kit under several budgets, beside one fold of plain_recipe.py. Prints a table.

python benchmarks/scores.py --detection CIFAKE --attribution DLMMDD --group prompt --work DIR
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from commands import new_folder, plain_recipe, synthvote
from matplotlib.figure import Figure

from submissions.scorecard import Headline

PLAIN_FOLD = ["--size", 128, "--only-fold", 0, "--backbones", "convnext_tiny.fb_in22k_ft_in1k"]
HEADER = "| Data | Budget | Minutes | `final_score` | Test score | Gap, in standard errors |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Result:
    data: str
    budget: str
    seconds: float
    test: Headline
    validation: Headline | None = None

    def row(self) -> str:
        cells = [self.data, self.budget, f"{self.seconds / 60:.1f}", "", _with_interval(self.test), ""]
        if self.validation:
            gap = self.validation.final_score - self.test.final_score
            error = sum(((high - low) / 3.92) ** 2 for low, high in (self.validation.interval, self.test.interval))
            cells[3], cells[5] = _with_interval(self.validation), f"{gap / error**0.5:+.1f}"
        return f"| {' | '.join(cells)} |"


def detection(data: Path, work: Path, budget: str) -> Result:
    run = work / f"detection-{budget}"
    _, seconds = synthvote("run", data, "--run", run, "--budget", budget)
    synthvote("evaluate", data, "--run", run)
    return Result(data.name, budget, seconds, _read(run / "evaluation.json"), _read(run / "score.json"))


def attribution(data: Path, work: Path, budget: str, group: str) -> Result:
    run = work / f"attribution-{budget}"
    _, seconds = synthvote("run", data, "--run", run, "--budget", budget, "--group", group)
    output, sample = run / "submission.csv", data / "sample_submission.csv"
    synthvote("infer", data / "Data/test.csv", "--run", run, "--like", sample, "--output", output)
    return Result(data.name, budget, seconds, _graded(output, data), _read(run / "score.json"))


def plain_fold(data: Path, work: Path) -> Result:
    _, seconds = plain_recipe("train", data / "Data/training.csv", data, work / "plain", *PLAIN_FOLD)
    plain_recipe("predict", work / "plain", data / "Data/Test", work / "plain.csv")
    scores, test = pd.read_csv(work / "plain.csv", index_col=0), pd.read_csv(data / "Data/test.csv", dtype=str)
    test["TARGET"] = scores.idxmax(axis=1)[[Path(path).name for path in test["path"]]].to_numpy()
    test[["ID", "TARGET"]].to_csv(output := work / "plain-submission.csv", index=False)
    return Result(data.name, "one plain fold", seconds, _graded(output, data))


def plot(results: list[Result], file: Path) -> None:
    """Of one data set."""
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    kit = sorted((result for result in results if result.validation), key=lambda result: result.seconds)
    for label, style, points in [
        ("synthvote, test", "o-", [(result.seconds, result.test) for result in kit]),
        ("synthvote, final_score", "s--", [(result.seconds, result.validation) for result in kit if result.validation]),
        ("one plain fold, test", "^", [(result.seconds, result.test) for result in results if not result.validation]),
    ]:
        minutes, scores = [seconds / 60 for seconds, _ in points], [score.final_score for _, score in points]
        (line,) = axes.plot(minutes, scores, style, label=label)
        lows, highs = ([score.interval[end] for _, score in points] for end in (0, 1))
        axes.vlines(minutes, lows, highs, color=line.get_color(), alpha=0.4)
    axes.set(xlabel="minutes", ylabel=results[0].test.metric, xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(file, dpi=120)


def _graded(submission: Path, data: Path) -> Headline:
    return Headline.model_validate_json(synthvote("score", submission, data / "solution.csv")[0])


def _read(file: Path) -> Headline:
    return Headline.model_validate_json(file.read_text())


def _with_interval(score: Headline) -> str:
    return "{:.4f} ({:.4f} to {:.4f})".format(score.final_score, *score.interval)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--detection", type=Path, help="a {train,test}/<class>/ tree")
    parser.add_argument("--detection-budgets", nargs="*", default=["30m"])
    parser.add_argument("--attribution", type=Path, help="holds Data/, sample_submission.csv and solution.csv")
    parser.add_argument("--attribution-budgets", nargs="*", default=["5m", "20m"])
    parser.add_argument("--group", default="", help="the attribution table's group column")
    parser.add_argument(
        "--no-plain", action="store_true", help="skip the plain fold, and the kit at a quarter of its time"
    )
    parser.add_argument("--work", type=new_folder, required=True, help="a new folder for the runs and the plot")
    options, results = parser.parse_args(), []

    def record(result: Result) -> None:
        results.append(result)
        print(result.row(), flush=True)

    print(HEADER)
    if options.attribution:
        budgets = options.attribution_budgets
        if not options.no_plain:
            record(plain_fold(options.attribution, options.work))
            budgets = [f"{results[0].seconds / 4:.0f}s", *budgets]
        for budget in budgets:
            record(attribution(options.attribution, options.work, budget, options.group))
        plot(results, options.work / "score-against-time.png")
    for budget in options.detection_budgets if options.detection else ():
        record(detection(options.detection, options.work, budget))


if __name__ == "__main__":
    main()
