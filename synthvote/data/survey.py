"""What a look at the test images found, as `test.json` and an audit hold it, and in words."""

import contextlib

from folds.messages import some
from submissions.records import Record
from synthvote.json_files import read_as
from synthvote.run_folder import RunFolder


class Outlier(Record):
    """Above an `unlikeness` of 1, an image is further out than 99% of held-out training images."""

    path: str
    unlikeness: float


class Survey(Record):
    """docs/new-sources.md describes each key. `inputs` is a digest of all that it follows from."""

    images: int
    looked_at: int
    auc: float | None
    usual_auc: float | None
    degraded_share: float
    differs: bool
    shares_shortcuts: bool | None
    unlike_share: float
    least_like: list[Outlier]
    inputs: str

    @property
    def is_measured(self) -> bool:
        return self.auc is not None


def read_survey(run: RunFolder) -> Survey | None:
    """None if the run has seen no test images. A damaged file is written anew by the next `run --test`."""
    with contextlib.suppress(OSError):
        return read_as(Survey, run.survey_file)
    return None


def describe(survey: Survey) -> list[str]:
    if not survey.is_measured:
        return [f"The readable test images are too few to be compared with the training set: {survey.looked_at}"]
    verdict = "differ from" if survey.differs else "cannot be clearly told from"
    lines = [
        f"The test images {verdict} the training set: AUC {survey.auc:.2f}, against {survey.usual_auc:.2f} "
        f"for its own held-out groups. About {survey.degraded_share:.0%} look degraded"
    ]
    if outliers := [outlier.path for outlier in survey.least_like if outlier.unlikeness > 1]:
        lines.append(
            f"Of {survey.looked_at:,} test images, {survey.unlike_share:.0%} are unlike the training set; "
            f"most of all {some(outliers[:3])}"
        )
    return lines


def on_keeping_shortcuts(survey: Survey | None) -> str:
    shares = survey.shares_shortcuts if survey else None
    if shares is None:
        return "If the test set has the same shortcut, train another run with `--keep-shortcuts`"
    if shares:
        return "The test images have the same mix of sizes and compression, so `--keep-shortcuts` may score higher"
    return "The test images differ in size or compression, so the shortcut would mislead: do without `--keep-shortcuts`"
