"""What numbered classes mean where no column or folder says so outright: names such as `real_portraits` or `sdxl`."""

from dataclasses import dataclass, field

import pandas as pd

from folds.check.witnesses import Meanings, Witness
from folds.messages import some
from folds.words import Meaning, is_plain, is_surely_real, meaning


@dataclass(frozen=True)
class Signs:
    """`doubt` is a reason not to take 0 for real, where the signs point the other way but do not settle it."""

    meanings: Meanings = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)
    doubt: str = ""


def read_signs(witnesses: list[Witness], labels: pd.Series, order: list[str]) -> Signs:
    votes = [(witness, _vote(witness, labels)) for witness in witnesses]
    if len(order) != 2:
        telling = [(witness, vote) for witness, vote in votes if len(set(map(vote.get, order))) > 1]
        return next(
            (Signs(vote, [witness.origin]) for witness, vote in telling if Meaning.REAL in vote.values()), Signs()
        )
    votes = [(witness, vote) for witness, vote in votes if _tells_apart(witness, labels)]
    agreeing, overturning, doubts = [], [], []
    for witness, vote in votes:
        first, second = map(vote.get, order)
        words = witness.words.groupby(labels).first().reindex(order).fillna("").tolist()
        if _overturns(witness, first, second, words):
            overturning.append(Signs(vote, [witness.origin]))
        elif vote and first in (None, Meaning.REAL) and second is not Meaning.REAL:
            agreeing.append(Signs(vote, [witness.origin]))
        elif first is Meaning.GENERATOR or second is Meaning.REAL or witness.kind == "legend":
            doubts.append(f"by {witness.origin} they are {some(map(repr, words))}")
    if overturning and agreeing:
        return Signs(doubt=f"{overturning[0].origins[0]} and {agreeing[0].origins[0]} disagree")
    if doubts and not overturning:
        return Signs(doubt=doubts[0])
    return next(iter(overturning + agreeing), Signs())


def _tells_apart(witness: Witness, labels: pd.Series) -> bool:
    """A word that several classes share, such as the name of the data set, says nothing about either."""
    return labels.groupby(witness.words.replace("", None)).nunique().max() == 1


def _vote(witness: Witness, labels: pd.Series) -> Meanings:
    """For each class, the meaning that at least half of its words have and none contradicts."""
    vote = {}
    for label, counts in witness.counts(labels, _is_telling).items():
        said = [one for one in counts if one]
        if len({one.is_ai for one in said}) == 1 and 2 * counts[None] <= counts.total():
            vote[label] = max(said, key=counts.__getitem__)
    return vote


def _is_telling(word: str) -> bool:
    return meaning(word) is not Meaning.REAL or is_surely_real(word)


def _overturns(witness: Witness, first: Meaning | None, second: Meaning | None, words: list[str]) -> bool:
    """Whether it clearly says something else than "0 is real". A legend may be a list of credits, and `Real-Dream`
    may be a generator."""
    if witness.kind == "legend":
        return first is second is Meaning.GENERATOR
    if second is Meaning.REAL:
        return first.is_ai if first else is_plain(words[1])
    return first is Meaning.AI and second is None and is_plain(words[0])
