"""The infer stage: from test images to a checked submission."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from folds.classes import Classes
from folds.layouts import list_images
from submissions.formats import Form, Values, blank_form
from submissions.metrics import find_metric
from synthvote.answers import Rule
from synthvote.console import duration, say
from synthvote.files import check_writable, encode, refuse_to_replace, write_text
from synthvote.predictor import Predictor
from synthvote.run_folder import RunFolder


@dataclass(frozen=True)
class Submission:
    """Without an `output`, it goes into the run folder."""

    images: Path
    output: Path | None = None
    like: Path | None = None
    values: Values | None = None
    force: bool = False
    fast: bool = False
    explain: bool = False
    rule: Rule = field(default_factory=Rule)

    def target(self, run: RunFolder, classes: Classes) -> Path:
        as_json = self.like.suffix.lower() == ".json" if self.like else classes.detection
        return self.output or run.path / ("submission.json" if as_json else "submission.csv")

    def refuse_to_replace(self, output: Path) -> None:
        refuse_to_replace(output, self.force)

    def prepare(self, output: Path, classes: Classes, metric: str) -> tuple[Form, list[Path], int]:
        """The blank form, the file for each of its rows, and how many images it leaves out."""
        if output.is_dir():
            raise IsADirectoryError(f"{output} is a folder; --output names a .json or .csv file")
        check_writable(output)
        refuse_to_replace(output, True, self.images, self.like, self.rule.calibration)
        listing = list_images(self.images)
        usual: Values = "labels" if find_metric(metric).takes_labels else "probabilities"
        values = self.values or ("labels" if self.rule.wants_labels and not self.explain else None)
        form = blank_form(output, listing, classes, usual, values, self.like)
        return form, listing.rows["file"].iloc[form.images].tolist(), len(listing.rows) - len(form.images)


def infer(run: RunFolder, submission: Submission, device: str, accept_same: bool = False) -> None:
    """With `accept_same`, an existing output is no error if it already holds exactly these predictions."""
    classes = run.classes()
    output = submission.target(run, classes)
    if not accept_same:
        submission.refuse_to_replace(output)
    form, files, left_out = submission.prepare(output, classes, run.record()["recipe"]["metric"])
    predictor = Predictor(run, device, submission.fast, submission.rule)
    say(str(predictor))
    if left_out:
        say(f"{left_out:,} images are not in {submission.like} and are left out")
    started = time.perf_counter()
    if submission.explain:  # beside a sample's own answer column, ours must not pass for it
        text = _explained(form, predictor, files, prefix="explained_" if submission.like else "")
    else:
        text = form.fill(*predictor.score(files))
    if accept_same and output.is_file() and output.read_bytes() == encode(text):
        say(f"{output} is up to date")
        return
    submission.refuse_to_replace(output)
    write_text(output, text)
    say(f"Wrote {output}: {len(files):,} rows of {form.holds}, scored in {duration(time.perf_counter() - started)}")


def _explained(form: Form, predictor: Predictor, files: list[Path], prefix: str) -> str:
    """Whichever of label and score the form lacks, and then the explanation."""
    probabilities, decisions, columns = predictor.explained(files)
    lacking: dict[str, list] = {f"{prefix}label": predictor.labels(decisions)}
    if form.holds == "labels":
        scores = probabilities[:, 1] if predictor.classes.detection else probabilities.max(1)
        lacking = {prefix + ("pred" if predictor.classes.detection else "confidence"): scores.tolist()}
    return form.widened(lacking | columns).fill(probabilities, decisions)
