"""The warning that goes with every answer of a vote that has seen only practice images."""

from submissions.scorecard import Scorecard
from synthvote.practice import FLAWS

DEMO = "This is the demo. It has seen only generated practice images, so its verdicts on any others mean nothing."


def demo_warning(score: Scorecard) -> str:
    """Blank for any other vote. A bundle keeps its run's scores, and so the warning too."""
    return DEMO if FLAWS.keys() <= score.generators.keys() else ""
