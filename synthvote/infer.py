"""The infer stage: from test images to a checked submission."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from folds.classes import Classes
from folds.layouts import list_images
from submissions.formats import Form, Values, blank_form
from submissions.metrics import find_metric
from synthvote.console import duration, say
from synthvote.files import encode, nearest_existing, write_text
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

    def target(self, run: RunFolder, classes: Classes) -> Path:
        as_json = self.like.suffix.lower() == ".json" if self.like else classes.detection
        return self.output or run.path / ("submission.json" if as_json else "submission.csv")

    def refuse_to_replace(self, output: Path) -> None:
        if output.exists() and not self.force:
            raise FileExistsError(f"{output} exists; pass --force to replace it")

    def prepare(self, output: Path, classes: Classes, metric: str) -> tuple[Form, list[Path], int]:
        """The blank form, the file for each of its rows, and how many images it leaves out."""
        if output.is_dir():
            raise IsADirectoryError(f"{output} is a folder; --output names a .json or .csv file")
        nearest = nearest_existing(output.absolute().parent)
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise PermissionError(f"cannot write {output}: {nearest} is no folder that can be written to")
        if output.resolve() in [source.resolve() for source in (self.images, self.like) if source]:
            raise ValueError(f"{output} is also an input; choose another --output")
        listing = list_images(self.images)
        usual: Values = "labels" if find_metric(metric).takes_labels else "probabilities"
        form = blank_form(output, listing, classes, usual, self.values, self.like)
        return form, listing.rows["file"].iloc[form.images].tolist(), len(listing.rows) - len(form.images)


def infer(run: RunFolder, submission: Submission, device: str, fast: bool = False, accept_same: bool = False) -> None:
    """With `accept_same`, an existing output is no error if it already holds exactly these predictions."""
    classes = run.classes()
    output = submission.target(run, classes)
    if not accept_same:
        submission.refuse_to_replace(output)
    form, files, left_out = submission.prepare(output, classes, run.record()["recipe"]["metric"])
    predictor = Predictor(run, device, fast)
    say(str(predictor))
    if left_out:
        say(f"{left_out:,} images are not in {submission.like} and are left out")
    started = time.perf_counter()
    text = form.fill(*predictor.score(files))
    if accept_same and output.is_file() and output.read_bytes() == encode(text):
        say(f"{output} is up to date")
        return
    submission.refuse_to_replace(output)
    write_text(output, text)
    say(f"Wrote {output}: {len(files):,} rows of {form.holds}, scored in {duration(time.perf_counter() - started)}")
