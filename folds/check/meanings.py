"""What each label means, by all the witnesses together. Words outrank numbers, and words that disagree stop the run."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from folds.check.label_column import paired, with_the_right_column
from folds.check.signs import read_signs
from folds.check.witnesses import Meanings, Witness, of_labels, other_witnesses
from folds.classes import spell_alike
from folds.manifest import FOLDERS, Hints, Manifest, flag
from folds.split_names import folders_of
from folds.words import (
    GENERATOR_NAMES,
    SUBJECT_WORDS,
    Meaning,
    is_code,
    is_plain,
    is_surely_real,
    label_key,
    may_be_a_subject,
    meaning,
    words_of,
)

# Where a user has mended some labels, the folders still tell what most of a class is.
CLEAR_MAJORITY = 0.75


@dataclass(frozen=True)
class Weighed:
    """`names` has every label, in order. `meanings` has those that words explain, and `origins` says whose words.

    `doubt` is a reason not to take 0 for real where there are no such words.
    """

    manifest: Manifest
    names: dict[str, str]
    meanings: Meanings
    origins: list[str]
    doubt: str = ""


def weigh(manifest: Manifest, hints: Hints) -> Weighed:
    manifest = with_the_right_column(manifest, hints)
    spelling = spell_alike(manifest.rows["label"].unique(), manifest.source)
    manifest = manifest.with_columns(label=manifest.rows["label"].map(spelling))
    labels, own, others = manifest.rows["label"], of_labels(manifest), list(other_witnesses(manifest))
    order, trusts_labels = list(dict.fromkeys(spelling.values())), "label" in hints.columns
    if manifest.label_columns and not trusts_labels and not manifest.is_named:
        _refuse_other_generators_folder(manifest, own)

    own_meanings = _own_meanings(own, labels)
    votes = [(own, own_meanings)] if own_meanings else []
    for witness in (witness for witness in others if witness.kind != "sign"):
        vote, strays = _firm_vote(witness, labels)
        if witness.kind == "folders" and _says_one_thing_of_all(vote, order):
            continue
        if len(strays):
            manifest = _tolerate_or_refuse(manifest, own, witness, strays, trusts_labels)
        # A column that the user named has the last word on what its own words mean.
        vote = {label: said for label, said in vote.items() if not (trusts_labels and label in own_meanings)}
        votes += [(witness, vote)] if vote else []
    meanings = _agreed(votes, manifest, order, hints)
    origins, doubt = list(dict.fromkeys(witness.origin for witness, _ in votes)), _opposite_numbers(manifest, others)
    if not meanings and all(map(is_code, order)):
        signs = read_signs(others, labels, order)
        meanings, origins, doubt = signs.meanings, signs.origins, doubt or signs.doubt
    return Weighed(manifest, _names(order, labels, others, meanings), meanings, origins, doubt)


def _own_meanings(own: Witness, labels: pd.Series) -> Meanings:
    words = own.words.groupby(labels).first().to_dict()
    found = {label: said for label, word in words.items() if (said := meaning(word))}
    if len(words) != 2:
        return {label: said for label, said in found.items() if said.is_ai or is_surely_real(words[label])}
    # Beside a generator, `flux_real` may be another one, and so may `emu_photo` beside `sdxl_photo`.
    shared = SUBJECT_WORDS.intersection(*map(words_of, words.values()))
    doubtful = [
        label for label, word in words.items() if GENERATOR_NAMES.search(word) or (shared and may_be_a_subject(word))
    ]
    if Meaning.GENERATOR in found.values():
        return {label: said for label, said in found.items() if said.is_ai or label not in doubtful}
    return found


def _firm_vote(witness: Witness, labels: pd.Series) -> tuple[Meanings, pd.Index]:
    """What its plain words say of each class, and the rows for which they say the opposite."""
    vote, usual = {}, {}
    for label, counts in witness.counts(labels, is_plain).items():
        spoken = Counter({said: count for said, count in counts.items() if said})
        if spoken:
            [(usual[label], count)] = spoken.most_common(1)
            if count >= CLEAR_MAJORITY * spoken.total():
                vote[label] = usual[label]
    said = witness.words.map({word: meaning(word) if is_plain(word) else None for word in witness.words.unique()})
    return vote, labels.index[said.notna() & (said != labels.map(usual))]


def _says_one_thing_of_all(vote: Meanings, order: list[str]) -> bool:
    """A folder named `deepfake` that holds every class is only the name of a part of the set."""
    return len(vote) == len(order) > 1 and len(set(vote.values())) == 1


def _tolerate_or_refuse(manifest: Manifest, own: Witness, other: Witness, strays: pd.Index, trusted: bool) -> Manifest:
    """A witness has both real and AI images in one class."""
    label = manifest.rows["label"][strays[0]]
    same = manifest.rows[manifest.rows["label"] == label].assign(word=other.words)
    both = same[same["word"].map(is_plain)].groupby(same["word"].map(lambda word: str(meaning(word)))).head(1)
    readings = " but ".join(f"{row.word!r} for {row.path}" for row in both.itertuples())
    found = f"{own.origin} has {label!r} where {other.origin} {_has(other)} {readings}"
    if trusted or (manifest.is_named and other.kind == "folders"):
        return manifest.noting(f"The table is followed for {len(strays):,} images on which they differ: {found}")
    raise ValueError(f"{manifest.source}: {found}; {_choice(own, other)}")


def _has(witness: Witness) -> str:
    return "have" if witness.kind == "folders" else "has"


def _choice(first: Witness, second: Witness) -> str:
    return f"pass {first.flag} to follow {first.origin}, or {second.flag} to follow {second.origin}"


def _refuse_other_generators_folder(manifest: Manifest, own: Witness) -> None:
    """A table that was only found, and not named, may be somebody's predictions."""
    rows = manifest.rows.assign(folder=folders_of(manifest.rows["path"]))
    classes = {label_key(label) for label in rows["label"].unique() if not is_code(label) and not is_plain(label)}
    for row in rows.drop_duplicates(["label", "folder"]).itertuples():
        named = classes.intersection(map(label_key, row.folder.split("/")))
        if named and label_key(row.label) in classes - named:
            folders = Witness("folders", "the folders' names", rows["folder"], flag("--column", f"label={FOLDERS}"))
            raise ValueError(
                f"{manifest.source} labels {row.path} as {row.label!r}, against its folder; {_choice(own, folders)}"
            )


def _agreed(votes: list[tuple[Witness, Meanings]], manifest: Manifest, order: list[str], hints: Hints) -> Meanings:
    """Of two classes, a witness that calls one real contradicts another that calls the other one real."""
    if hints.ai_class or hints.real_classes:
        return votes[0][1] if votes else {}
    heard: dict[str, tuple[Witness, Meaning]] = {}
    for witness, vote in votes:
        for label, said in vote.items():
            first, earlier = heard.setdefault(label, (witness, said))
            if earlier.is_ai != said.is_ai:
                raise _contradiction(manifest, order, label, (first, earlier), (witness, said))
    return {label: said for label, (_, said) in heard.items()}


def _contradiction(manifest: Manifest, order: list[str], label: str, *sides: tuple[Witness, Meaning]) -> ValueError:
    readings, flags = [], []
    for witness, said in sides:
        readings.append(f"by {witness.origin}, {label!r} is {'AI' if said.is_ai else 'real'}")
        if len(order) == 2 and all(map(is_code, order)):
            flags.append(flag("--ai-class", label if said.is_ai else next(one for one in order if one != label)))
        else:
            real = [
                one
                for one in order
                if (word := witness.words[manifest.rows["label"] == one].iloc[0]) and is_surely_real(word)
            ]
            flags.append(witness.flag or " ".join(flag("--real-class", one) for one in real))
    return ValueError(
        f"{manifest.source}: {readings[0]}, but {readings[1]}; pass {flags[0]} for the first reading, "
        f"or {flags[1]} for the second"
    )


def _opposite_numbers(manifest: Manifest, others: list[Witness]) -> str:
    labels = manifest.rows["label"]
    for witness in (witness for witness in others if witness.kind == "column"):
        if set(map(tuple, paired(labels, witness.words).to_numpy())) == {("0", "1"), ("1", "0")}:
            return f"{witness.origin} numbers them the other way round"
    return ""


def _names(order: list[str], labels: pd.Series, others: list[Witness], meanings: Meanings) -> dict[str, str]:
    """Numbers take the words of a column or legend that has one for each, unless those contradict the meanings."""
    for witness in others if all(map(is_code, order)) else []:
        if witness.kind not in ("column", "legend"):
            continue
        pairs = pd.DataFrame({"label": labels, "word": witness.words})[witness.words != ""].drop_duplicates()
        names = dict(zip(pairs["label"], pairs["word"], strict=True))
        is_one_to_one = len(pairs) == pairs["word"].nunique() == len(names) == len(order)
        if is_one_to_one and not any(map(is_code, names.values())) and _fit(names, meanings):
            return {label: names[label] for label in order}
    return {label: label for label in order}


def _fit(names: dict[str, str], meanings: Meanings) -> bool:
    return all(said.is_ai == meanings[label].is_ai for label in meanings if (said := meaning(names[label])))
