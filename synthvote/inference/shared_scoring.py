"""Scoring many files: shared out among the ranks, and taken up where an earlier try left off."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from synthvote.cluster import everyone
from synthvote.console import say
from synthvote.files import file_stamp
from synthvote.inference.engine import Engine
from synthvote.resuming import ScoreMemory


def score_files(
    engine: Engine, files: list[Path], conditions: Sequence[str], memory: ScoreMemory
) -> tuple[np.ndarray, dict[int, str]]:
    """On rank 0: what `Engine.score` gives for each file, and by row why a file could not be read."""
    team = everyone()
    keys = [file_stamp(file) for file in files]
    known = memory.recall() if team.is_rank_zero else {}
    scores = engine.blank(len(files), len(conditions))
    for row, key in enumerate(keys):
        if key in known:
            scores[row] = known[key]
    todo = team.broadcast([row for row, key in enumerate(keys) if key not in known])
    if team.is_rank_zero and len(todo) < len(files):
        say(f"{len(files) - len(todo):,} images were scored by an earlier try")

    own_rows = todo[team.rank :: team.size]
    unread: dict[int, str] = {}  # by place in `own_rows`
    done = 0
    for chunk in engine.score([files[row] for row in own_rows], unread, conditions):
        places = range(done, done + len(chunk))
        scores[[own_rows[place] for place in places]] = chunk
        readable = [own_rows[place] for place in places if place not in unread]
        memory.keep([keys[row] for row in readable], scores[readable])
        done += len(chunk)

    failures: dict[int, str] = {}
    for their_rows, their_scores, their_unread in team.gather((own_rows, scores[own_rows], unread)):
        scores[their_rows] = their_scores
        failures |= {their_rows[place]: cause for place, cause in their_unread.items()}
    return scores, dict(sorted(failures.items()))
