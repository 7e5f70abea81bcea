"""`--explain`: each member's score for an image, and how far the vote's score moves when the image is degraded."""

from dataclasses import dataclass

import numpy as np

from ensemble.stability import spread
from synthvote.inference.engine import Engine


@dataclass(frozen=True)
class Explanation:
    """Each array has a row per image.

    A member's score is its P(AI) in detection, and otherwise its probability for the vote's likeliest class.
    """

    members: dict[str, np.ndarray]
    spread: np.ndarray

    def columns(self) -> dict[str, list[float | None]]:
        """For a table. The cells of an unreadable image are empty."""
        columns = {f"member_{name}": scores for name, scores in self.members.items()} | {"spread": self.spread}
        return {name: [None if np.isnan(cell) else cell for cell in cells.tolist()] for name, cells in columns.items()}


def explanation_of(engine: Engine, scores: np.ndarray) -> Explanation:
    """`scores` are as `Engine.score` gives them, with the clean image first."""
    vote, voted, logits = engine.vote, scores["probabilities"].swapaxes(0, 1), scores["logits"][:, 0]
    label = 1 if engine.classes.detection else voted[0].argmax(1)
    members = {
        name: np.exp(vote.evidence(logits[:, number], number))[np.arange(len(logits)), label]
        for number, name in enumerate(engine.names)
    }
    calibrated = np.stack([vote.answer(probabilities).probabilities for probabilities in voted], axis=1)
    return Explanation(members, spread(calibrated))
