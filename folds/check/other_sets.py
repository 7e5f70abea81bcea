"""A set whose classes must fit those of another: a run's test set, or one source of a corpus."""

from dataclasses import replace

from folds.check.meanings import Weighed, weigh
from folds.check.task import (
    Understanding,
    attribution_of_two,
    labels_named,
    merged_generators,
    misleads,
    real_of_two,
    with_classes,
    with_real_classes,
)
from folds.classes import Classes
from folds.manifest import Hints, Manifest
from folds.words import FLAGS, Meaning, is_code, label_key


def understand_as(manifest: Manifest, classes: Classes, hints: Hints) -> Understanding:
    """Of a test set, in the terms of a run's classes. Its own words outrank the way in which the run was numbered."""
    weighed = weigh(manifest, hints)
    evidence = " and ".join(weighed.origins) or "the run's own labels"
    if classes.detection and _names_its_real_classes(weighed, hints):
        understood = with_real_classes(weighed, hints, must_occur=False)
        sides = {label: int(index in understood.classes.ai) for index, label in enumerate(understood.classes.labels)}
        weighed, evidence = replace(weighed, manifest=understood.manifest), understood.evidence
    elif classes.detection:
        sides = _sides(weighed, classes, hints)
        evidence = "--ai-class" if hints.ai_class else evidence
    else:
        if hints.task == "attribution" and len(weighed.names) == 2 and Meaning.REAL in weighed.meanings.values():
            manifest = attribution_of_two(weighed, *real_of_two(weighed, hints)).manifest
            weighed = Weighed(manifest, {label: label for label in manifest.rows["label"].unique()}, {}, [])
        sides = {label: index for label, name in weighed.names.items() if (index := classes.spelt(name)) is not None}
    rows = weighed.manifest.rows
    unknown = [label for label in rows["label"].unique() if label not in sides]
    indices = sides | dict(zip(unknown, classes.encode(unknown, manifest.source).tolist(), strict=True))
    labels = rows["label"].map({label: classes.labels[index] for label, index in indices.items()})
    generators = merged_generators(weighed) if len(indices) > len(classes) else rows["generator"]
    return Understanding(weighed.manifest.with_columns(label=labels, generator=generators), classes, evidence)


def class_names(manifest: Manifest, hints: Hints) -> tuple[Manifest, dict[str, str]]:
    """For a source that is to join others, and may have only one class: names that hold without its table."""
    weighed = weigh(manifest, hints)
    names = dict(weighed.names)
    if len(names) == 2 and all(map(is_code, names)) and (weighed.meanings or weighed.doubt):
        classes = with_classes(weighed, *real_of_two(weighed, hints)).classes
        names = dict(zip(classes.labels, classes.names, strict=True))
    elif len(names) == 1:
        [(label, name)], said = names.items(), next(iter(weighed.meanings.values()), None)
        names[label] = ("ai" if said.is_ai else "real") if said and misleads(name, said.is_ai) else name
    return weighed.manifest, names


def _names_its_real_classes(weighed: Weighed, hints: Hints) -> bool:
    """Not so for another set, which says real and AI in its own way."""
    says_it = all(label in weighed.meanings or label_key(label) in FLAGS for label in weighed.names)
    return bool(hints.real_classes) and (bool(labels_named(weighed, hints.real_classes)) or not says_it)


def _sides(weighed: Weighed, classes: Classes, hints: Hints) -> dict[str, int]:
    """0 for real and 1 for AI, for the labels of a test set that words explain."""
    order = list(weighed.names)
    if not hints.ai_class and all(not is_code(label) and classes.spelt(label) is not None for label in order):
        return {}
    is_in_doubt = weighed.doubt and set(order) != set(classes.labels)
    if len(order) == 2 and (weighed.meanings or hints.ai_class or is_in_doubt):
        real = real_of_two(weighed, hints)[0]
        return {label: int(label not in real) for label in order}
    has_real = Meaning.REAL in weighed.meanings.values()
    meanings = (dict.fromkeys(order, Meaning.AI) if has_real else {}) | weighed.meanings
    return {label: int(said.is_ai) for label, said in meanings.items()}
