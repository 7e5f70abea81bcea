"""Uploads in, answers out. One thread runs the models, and takes all the uploads that are waiting as one batch."""

import queue
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from augment.conditions import CONDITIONS
from augment.names import CLEAN
from folds.images.decode import decode
from models.pixels import seeded
from submissions.formats import as_cell, chance_of
from synthvote.analysis.pictures import thumbnail
from synthvote.inference.predictor import Predictor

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


class Scorer:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.jobs = predictor, queue.SimpleQueue[Job]()
        predictor.shows_progress = False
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
        kind, unread = batch[0].kind, dict[int, str]()
        conditions = list(CONDITIONS) if kind == "conditions" else [CLEAN]
        chunks = self.predictor.raw([job.content for job in batch], unread, conditions, explain=kind == "explained")
        for row, (job, raw) in enumerate(zip(batch, np.concatenate(list(chunks)), strict=True)):
            if row in unread:
                job.result.set_exception(UnreadableUpload(unread[row]))
            elif kind == "conditions":
                job.result.set_result(self._grid(job.content, raw))
            else:
                job.result.set_result(self._explained(raw) if kind == "explained" else self._answer(raw[0]))

    def _answer(self, voted: np.ndarray) -> Answer:
        classes, ([chances], [decision]) = self.predictor.classes, self.predictor.decide(voted[None])
        label, name = classes.labels[decision], classes.names[decision]
        sureness = (
            "Very likely" if chances[decision] >= SURE else "Likely" if chances[decision] >= LIKELY else "Possibly"
        )
        what = (
            "a real image" if decision in classes.real else "AI-generated" if classes.detection else f"made by {name}"
        )
        return Answer(
            pred=float(chance_of(classes.ai, chances[None])[0]) if classes.real else as_cell(label),
            label=label,
            name=name,
            verdict=f"{sureness} {what}",
            probabilities=sorted(zip(classes.names, chances.tolist(), strict=True), key=lambda pair: -pair[1]),
            task="detection" if classes.detection else "attribution",
            warning=self.predictor.warning or None,
        )

    def _explained(self, logits: np.ndarray) -> Answer:
        [voted], columns = self.predictor.explained(logits[None])
        [spread] = columns.pop("spread")
        members = {name.removeprefix("member_"): score for name, [score] in columns.items()}
        return self._answer(voted).model_copy(
            update={"members": members, "spread": spread, "stable": spread < STABLE_SPREAD}
        )

    def _grid(self, content: bytes, voted: np.ndarray) -> list[UnderCondition]:
        image, seed = decode(content), self.predictor.seed
        return [
            UnderCondition(
                **dict(self._answer(own)), condition=name, picture=thumbnail(apply(image, seeded(seed, name, 0)))
            )
            for (name, apply), own in zip(CONDITIONS.items(), voted, strict=True)
        ]
