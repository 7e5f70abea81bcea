"""The task and the classes, from what the labels mean and what the user says; never from how many there are."""

from dataclasses import dataclass

import pandas as pd

from folds.check.meanings import Weighed, weigh
from folds.classes import Classes, spell_alike
from folds.manifest import NONE, Hints, Manifest, flag
from folds.messages import some
from folds.words import FLAGS, Meaning, is_code, label_key, meaning

BY_CONVENTION = "numbers alone: 0 is real"


@dataclass(frozen=True)
class Understanding:
    """The manifest's labels are those of `classes`. `evidence` says how it is known which of them are AI."""

    manifest: Manifest
    classes: Classes
    evidence: str


class Unsettled(ValueError):
    """Nothing says which of two classes is real. `unsettled` has them as they are, for whoever need not know."""

    def __init__(self, message: str, unsettled: Understanding) -> None:
        super().__init__(message)
        self.unsettled = unsettled


def understand(manifest: Manifest, hints: Hints) -> Understanding:
    """Of a set to train on, or a solution."""
    if hints.task == "attribution" and (hints.ai_class or hints.real_classes):
        raise ValueError("--ai-class and --real-class are for detection, so they do not go with --task attribution")
    weighed = weigh(manifest, hints)
    if hints.real_classes:
        return with_real_classes(weighed, hints)
    order = list(weighed.names)
    if len(order) < 2:
        has_generators = weighed.manifest.rows["generator"].nunique() > 1
        advice = "; to tell its generators apart, pass --column label=generator" if has_generators else ""
        raise ValueError(f"{manifest.source} has only one class, {order[0]!r}, and at least two are needed{advice}")
    if len(order) > 2:
        return _of_many(weighed, hints)
    try:
        real, evidence = real_of_two(weighed, hints)
    except ValueError as error:
        if hints.ai_class:
            raise
        if hints.task != "attribution":
            raise Unsettled(str(error), with_classes(weighed, [], str(error))) from None
        real, evidence = [], "--task"
    if hints.task == "attribution":
        return attribution_of_two(weighed, real, evidence)
    return with_classes(weighed, real, evidence)


def real_of_two(weighed: Weighed, hints: Hints) -> tuple[list[str], str]:
    """The real class, or none if both are generators; and the evidence."""
    order, source, origins = list(weighed.names), weighed.manifest.source, " and ".join(weighed.origins)
    if hints.ai_class:
        if len(ai := labels_named(weighed, [hints.ai_class])) != 1:
            raise ValueError(f"--ai-class {hints.ai_class!r} is not a class of {source}, which has {some(order)}")
        return [label for label in order if label not in ai], "--ai-class"
    said = [weighed.meanings.get(label) for label in order]
    if said.count(Meaning.REAL) == 1:
        return [order[said.index(Meaning.REAL)]], origins
    if set(said) == {Meaning.AI, None}:
        return [order[said.index(None)]], origins
    if all(one and one.is_ai for one in said) and hints.task != "detection":
        return [], origins
    zero = [label for label in order if FLAGS.get(label_key(label)) is False]
    if len(zero) == 1 and all(map(is_code, order)) and not weighed.doubt and zero[0] not in weighed.meanings:
        return zero, origins or BY_CONVENTION
    first, second = (flag("--ai-class", label) for label in order)
    reason = weighed.doubt or (f"{origins} leave it open" if any(map(is_code, order)) and origins else "")
    raise ValueError(
        f"{source}: cannot tell whether {order[0]!r} or {order[1]!r} is real{f', since {reason}' if reason else ''}; "
        f"name the AI class with {first} or {second}, or pass --task attribution if both are generators"
    )


def _of_many(weighed: Weighed, hints: Hints) -> Understanding:
    source, names = weighed.manifest.source, weighed.names
    real = [label for label in names if weighed.meanings.get(label) is Meaning.REAL]
    if hints.ai_class:
        raise ValueError(f"--ai-class is for two classes, and {source} has {len(names)}; use --real-class")
    evidence = " and ".join(weighed.origins)
    if hints.task != "detection":
        return with_classes(weighed, real, evidence)
    if not real:
        raise ValueError(
            f"{source}: none of {some(names.values(), 12)} says that it is real; name it with --real-class"
        )
    return _real_against_the_rest(weighed, weighed.manifest.rows["label"].isin(real), evidence, hints)


def attribution_of_two(weighed: Weighed, real: list[str], evidence: str) -> Understanding:
    """Real against AI becomes attribution by the AI images' generators. Two bare numbers are two generators."""
    if not real or evidence == BY_CONVENTION:
        return with_classes(weighed, [], evidence if weighed.meanings else "--task")
    rows, source = weighed.manifest.rows, weighed.manifest.source
    is_real = rows["label"].isin(real)
    generators = rows["generator"][~is_real]
    if generators.eq("").any() or generators.nunique() < 2:
        raise ValueError(f"--task attribution: {source} does not name a generator for each AI image, or names only one")
    labels = rows["generator"].where(~is_real, "real")
    spelling = spell_alike(labels.unique(), source)
    manifest = weighed.manifest.with_columns(label=labels.map(spelling))
    return with_classes(Weighed(manifest, {label: label for label in spelling.values()}, {}, []), ["real"], evidence)


def with_real_classes(weighed: Weighed, hints: Hints, must_occur: bool = True) -> Understanding:
    """A name is that of a class or, failing that, of a source within one. It is never that of any other folder."""
    rows, order = weighed.manifest.rows, list(weighed.names)
    named = labels_named(weighed, hints.real_classes)
    sources = {label_key(name) for name in hints.real_classes if not labels_named(weighed, [name])}
    source_keys = rows["generator"].map({name: label_key(name) for name in rows["generator"].unique()})
    if must_occur and (absent := sorted(sources - set(source_keys))):
        names = dict.fromkeys([*weighed.names.values(), *rows["generator"][rows["generator"] != ""]])
        raise ValueError(f"--real-class {some(absent)}: {weighed.manifest.source} has the classes {some(names, 12)}")
    of_sources = source_keys.isin(sources)
    if not named and len(order) == 2 and all(map(is_code, order)) and of_sources.any():
        # The table knows every image's class, so the source only shows which number stands for real.
        return with_classes(weighed, [rows["label"][of_sources].mode()[0]], "--real-class")
    real = [label for label in order if label in named or weighed.meanings.get(label) is Meaning.REAL]
    is_real = rows["label"].isin(named if len(order) == 2 and named else real) | of_sources
    if must_occur and is_real.all():
        raise ValueError(f"--real-class leaves no AI image in {weighed.manifest.source}")
    return _real_against_the_rest(weighed, is_real, "--real-class", hints)


def _real_against_the_rest(weighed: Weighed, is_real: pd.Series, evidence: str, hints: Hints) -> Understanding:
    labels = is_real.map({True: "real", False: "ai"})
    manifest = weighed.manifest.with_columns(
        label=labels, generator="" if hints.says("generator", NONE) else merged_generators(weighed)
    )
    return Understanding(manifest, Classes(["real", "ai"], ["real", "ai"], [0]), evidence)


def merged_generators(weighed: Weighed) -> pd.Series:
    """Where classes are merged into real and AI, they live on as generators."""
    rows = weighed.manifest.rows
    return rows["generator"].where(rows["generator"] != "", rows["label"].map(weighed.names))


def labels_named(weighed: Weighed, names: list[str]) -> list[str]:
    keys = set(map(label_key, names))
    return [label for label, name in weighed.names.items() if keys & {label_key(label), label_key(name)}]


def with_classes(weighed: Weighed, real: list[str], evidence: str) -> Understanding:
    labels = list(weighed.names)
    if len(labels) == 2 and real:
        labels.sort(key=lambda label: label not in real)
    names = [weighed.names[label] for label in labels]
    if len(labels) == 2 and real and all(map(is_code, labels)) and any(map(misleads, names, (False, True))):
        names = ["real", "ai"]
    return Understanding(weighed.manifest, Classes(labels, names, sorted(map(labels.index, real))), evidence)


def misleads(name: str, is_ai: bool) -> bool:
    """`1` for the real class would mislead anyone who reads a report."""
    said = meaning(name)
    return said.is_ai != is_ai if said else is_code(name) and FLAGS.get(label_key(name), True) != is_ai
