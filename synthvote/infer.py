"""The infer stage: from test images to a checked submission."""

import time
from dataclasses import dataclass
from pathlib import Path

from folds.classes import Classes
from folds.layouts import list_images
from submissions.formats import Form, Values, blank_form
from submissions.metrics import find_metric
from synthvote.console import duration, say
from synthvote.files import encode, write_text
from synthvote.predictor import Predictor
from synthvote.run_folder import RunFolder


@dataclass(frozen=True)
class Submission:
    images: Path
    output: Path
    like: Path | None = None
    values: Values | None = None
    force: bool = False

    def check_output(self) -> None:
        if self.output.is_dir():
            raise IsADirectoryError(f"{self.output} is a folder; --output names a .json or .csv file")
        if self.output.exists() and not self.force:
            raise FileExistsError(f"{self.output} exists; pass --force to replace it")

    def prepare(self, classes: Classes, metric: str) -> tuple[Form, list[Path], int]:
        """The blank form, the file for each of its rows, and how many images it leaves out."""
        for source in filter(None, (self.images, self.like)):
            if self.output.exists() and source.exists() and self.output.samefile(source):
                raise ValueError(f"{self.output} is also an input; choose another --output")
        listing = list_images(self.images)
        usual: Values = "labels" if find_metric(metric).takes_labels else "probabilities"
        form = blank_form(self.output, listing, classes, usual, self.values, self.like)
        return form, listing.rows["file"].iloc[form.images].tolist(), len(listing.rows) - len(form.images)


def infer(run: RunFolder, submission: Submission, device: str, accept_same: bool = False) -> None:
    """With `accept_same`, an existing output is no error if it already holds exactly these predictions."""
    output = submission.output
    if not accept_same:
        submission.check_output()
    form, files, left_out = submission.prepare(run.classes(), run.record()["recipe"]["metric"])
    predictor = Predictor(run, device)
    say(f"Device: {predictor.device}")
    if left_out:
        say(f"{left_out:,} images are not in {submission.like} and are left out")
    started = time.perf_counter()
    text = form.fill(*predictor.score(files))
    if accept_same and output.is_file() and output.read_bytes() == encode(text):
        say(f"{output} is up to date")
        return
    submission.check_output()
    write_text(output, text)
    say(f"Wrote {output}: {len(files):,} rows, scored in {duration(time.perf_counter() - started)}")
