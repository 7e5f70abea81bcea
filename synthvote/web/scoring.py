"""Uploads in, answers out. One thread runs the models, and takes all the uploads that are waiting as one batch."""

import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from augment.conditions import CONDITIONS
from folds.classes import Classes
from folds.images.decode import decode
from models.pixels import seeded
from submissions.form import as_cell, chance_of
from synthvote.analysis.pictures import thumbnail
from synthvote.inference.engine import Engine
from synthvote.inference.explanation import explanation_of
from synthvote.inference.unlike import marks

Kind = Literal["plain", "explained", "conditions"]
SURE, LIKELY = 0.97, 0.8
# A score that moves less than this under mild degradations is stable.
STABLE_SPREAD = 0.1


class Answer(BaseModel):
    pred: float | int | str = Field(description="As in a JSON submission: P(AI), or the label if no class is real.")
    label: str = Field(description="The answer, spelt as in the training data.")
    name: str = Field(description="The answer's readable name.")
    verdict: str = Field(description="The answer in plain words.")
    probabilities: list[tuple[str, float]] = Field(
        description="Each class's name and probability, the likeliest first."
    )
    task: Literal["detection", "attribution"] = Field(description="Real against AI, or which source made the image.")
    unlike_training: bool | None = Field(
        default=None, description="Whether the image is unlike those that the model was trained and measured on."
    )
    warning: str | None = Field(default=None, description="From the demo's model: why not to believe the answer.")
    members: dict[str, float] | None = Field(default=None, description="With `explain`: each member's score.")
    spread: float | None = Field(
        default=None, description="With `explain`: how far the score moves when the image is degraded."
    )
    stable: bool | None = Field(
        default=None, description=f"With `explain`: whether the spread is below {STABLE_SPREAD}."
    )


class UnderCondition(Answer):
    condition: str
    picture: str = Field(description="The degraded image's thumbnail, as a data URL.")


class UnreadableUpload(ValueError):
    pass


@dataclass(frozen=True)
class Job:
    kind: Kind
    content: bytes
    result: Future = field(default_factory=Future)


def _verdict(classes: Classes, decision: int, probability: float) -> str:
    if probability >= SURE:
        sureness = "Very likely"
    elif probability >= LIKELY:
        sureness = "Likely"
    else:
        sureness = "Possibly"
    if decision in classes.real:
        return f"{sureness} a real image"
    return f"{sureness} AI-generated" if classes.detection else f"{sureness} made by {classes.names[decision]}"


class Scorer:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.jobs = queue.SimpleQueue[Job]()
        threading.Thread(target=self._work, daemon=True).start()

    def submit(self, kind: Kind, content: bytes) -> Future:
        self.jobs.put(job := Job(kind, content))
        return job.result

    def _work(self) -> None:
        while True:
            self._serve([self.jobs.get(), *(self.jobs.get() for _ in range(self.jobs.qsize()))])

    def _serve(self, waiting: list[Job]) -> None:
        """The quick kinds first. A grid goes alone, since an image's place in the batch seeds its random conditions."""
        waiting = [job for job in waiting if job.result.set_running_or_notify_cancel()]
        batches = [[job for job in waiting if job.kind == kind] for kind in ("plain", "explained")]
        for batch in filter(None, [*batches, *([job] for job in waiting if job.kind == "conditions")]):
            self._attempt(batch)

    def _attempt(self, batch: list[Job]) -> None:
        """Whatever goes wrong is the answer to the one request that caused it, and the thread lives on."""
        try:
            self._score(batch)
        except Exception as error:
            for job in (job for job in batch if not job.result.done()):
                if len(batch) > 1:
                    self._attempt([job])
                else:
                    job.result.set_exception(error)

    def _score(self, batch: list[Job]) -> None:
        kind = batch[0].kind
        unread: dict[int, str] = {}
        conditions = list(CONDITIONS) if kind == "conditions" else self.engine.conditions(kind == "explained")
        chunks = self.engine.score([job.content for job in batch], unread, conditions)
        for row, (job, scores) in enumerate(zip(batch, np.concatenate(list(chunks)), strict=True)):
            if row in unread:
                job.result.set_exception(UnreadableUpload(unread[row]))
            elif kind == "conditions":
                job.result.set_result(self._grid(job.content, scores))
            else:
                job.result.set_result(self._explained(scores) if kind == "explained" else self._answer(scores[0]))

    def _answer(self, scores: np.void) -> Answer:
        classes = self.engine.classes
        [chances], [decision] = self.engine.vote.answer(scores["probabilities"][None])
        label, name = classes.labels[decision], classes.names[decision]
        return Answer(
            pred=float(chance_of(classes.ai, chances[None])[0]) if classes.real else as_cell(label),
            label=label,
            name=name,
            verdict=_verdict(classes, decision, chances[decision]),
            probabilities=sorted(zip(classes.names, chances.tolist(), strict=True), key=lambda pair: -pair[1]),
            task="detection" if classes.detection else "attribution",
            unlike_training=marks(scores["unlikeness"][None])[0],
            warning=self.engine.warning or None,
        )

    def _explained(self, scores: np.ndarray) -> Answer:
        explanation = explanation_of(self.engine, scores[None])
        members = {name: float(score) for name, [score] in explanation.members.items()}
        spread = float(explanation.spread[0])
        return self._answer(scores[0]).model_copy(
            update={"members": members, "spread": spread, "stable": spread < STABLE_SPREAD}
        )

    def _grid(self, content: bytes, scores: np.ndarray) -> list[UnderCondition]:
        image = decode(content)
        seed = self.engine.record.recipe.seed
        return [
            UnderCondition(
                **dict(self._answer(own)), condition=name, picture=thumbnail(apply(image, seeded(seed, name, 0)))
            )
            for (name, apply), own in zip(CONDITIONS.items(), scores, strict=True)
        ]
