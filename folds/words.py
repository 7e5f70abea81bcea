"""What the name of a class, a column or a folder says about its images: real, AI, or a generator's."""

import functools
import re
import unicodedata
from enum import Enum
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # a bundle's `predict.py` runs without pandas
    import pandas as pd

REAL_WORDS = {"real", "reals", "authentic", "genuine", "pristine", "bonafide", "authenticity", "realness"}
# Beside an AI class these name the real one. Elsewhere they may only say what a picture shows.
SUBJECT_WORDS = {"nature", "natural", "human", "humans", "photo", "photos", "photographs", "camera", "original"}
AI_WORDS = {"ai", "aigc", "fake", "fakes", "deepfake", "deepfakes", "generated", "artificial"}
AI_WORDS |= {"synthetic", "synthesis", "synthesized", "synthesised"}
NEGATIONS = {"not", "non", "no", "without"}
COMPARISONS = {"vs", "versus", "and", "or"}
FILLERS = {"is", "image", "images", "img", "imgs", "pictures", "art", "face", "faces", "data", "dataset", "set"}
FILLERS |= {"train", "training", "test", "testing", "val", "valid", "validation", "class", "label", "flag", "made"}
FLAGS = {"0": False, "1": True, "false": False, "true": True, "no": False, "yes": True}
QUESTION_WORDS = {"is", "target", "y", "p", "prob", "probability", "pred", "prediction", "score", "of"}
# As in `0 = real`, `"1": "fake"` or `label_0_real`.
NUMBERED = re.compile(r"""(?<![\d.])([01])['"`*]*\s*(?:[=:_]|->)\s*['"`*]*([A-Za-z]+)""")
GENERATOR_NAMES = re.compile(
    r"[a-z]*diffusion|mid.?journey|dall.?e|sdxl|stable.?cascade|firefly|ideogram|leonardo|imagen(?!et)|kandinsky"
    r"|pixart|cogview|wukong|deepfloyd|kolors|hunyuan|playground|recraft|seedream|nano.?banana|hidream|craiyon"
    r"|nightcafe|dreamshaper|juggernaut|real.?vis[a-z]*|realistic.?vision|real.?esrgan|photo.?maker|openai|chatgpt"
    r"|(style|pro|big|cycle|star|gau|giga|vq|dc|esr|projected).?gan"
    r"|(?<![a-z])(flux|gpt|gemini|qwen|lumina)"
    r"|(?<![a-z])(gan|sd|mj|adm|ldm|dit|ddpm|ddim|vqdm|glide|grok|sora|janus|sana)(?![a-uw-z])",
    re.IGNORECASE,
)


class Meaning(Enum):
    REAL = "real"
    AI = "AI"
    # One generator among others: unlike a class named `fake`, it does not imply that the rest is real.
    GENERATOR = "a generator's"

    @property
    def is_ai(self) -> bool:
        return self is not Meaning.REAL


def label_key(value: str) -> str:
    """Spreadsheets turn `1` into `1.0`, and people type `Real` beside `real`."""
    key = unicodedata.normalize("NFKC", value).strip().casefold()
    if re.fullmatch(r"-?\d{1,15}([.,]0+)?(e\+0+)?", key):
        return str(int(float(key.replace(",", "."))))
    return key


def is_code(label: str) -> bool:
    """A number or a yes or no, which means nothing without its column."""
    return (key := label_key(label)) in FLAGS or key.removeprefix("-").isdecimal()


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@functools.lru_cache(maxsize=100_000)
def meaning(name: str) -> Meaning | None:
    rest, generators = GENERATOR_NAMES.subn(" ", name)
    # Within a longer word, as in `RealDream`, "real" is part of a brand.
    own_words = set(words_of(rest) if is_plain(name) else re.split(r"[^a-z]+", rest.lower()))
    words = words_of(rest)
    ai, real, subject = AI_WORDS.intersection(words), own_words & REAL_WORDS, own_words & SUBJECT_WORDS
    if ai and (REAL_WORDS.intersection(words) or COMPARISONS.intersection(words)):
        return None
    if [word for word in words if word not in FILLERS] in (["human", "generated"], ["camera", "generated"]):
        return Meaning.REAL
    if NEGATIONS.intersection(words) and (ai or real):
        return Meaning.REAL if ai else Meaning.AI
    if ai:
        is_brand = "by" in words[:-1] or (ai == {"ai"} and words[-1] == "ai" and not is_plain(name))
        return Meaning.GENERATOR if is_brand else Meaning.AI
    if real or (subject and not generators):
        return Meaning.REAL
    return Meaning.GENERATOR if generators else None


@functools.lru_cache(maxsize=100_000)
def is_plain(name: str) -> bool:
    """Whether a name says real or AI, and nothing else: `0_real`, `AI-Generated Images`, `is_fake`."""
    words = set(words_of(name)) - FILLERS - NEGATIONS
    is_both = words & REAL_WORDS and words & AI_WORDS
    return bool(words) and words <= REAL_WORDS | SUBJECT_WORDS | AI_WORDS and not is_both


def may_be_a_subject(name: str) -> bool:
    return meaning(name) is Meaning.REAL and not (REAL_WORDS | AI_WORDS).intersection(words_of(name))


def is_surely_real(name: str) -> bool:
    """Among several generators, `real_faces` and `photos` are real, but `human_portraits` need not be."""
    return meaning(name) is Meaning.REAL and (is_plain(name) or not may_be_a_subject(name))


def says_ai(value: str) -> bool | None:
    """For an answer to the question "is it AI?", in words or as a flag. A generator's name is no such answer."""
    if (key := label_key(value)) in FLAGS:
        return FLAGS[key]
    return {Meaning.REAL: False, Meaning.AI: True, Meaning.GENERATOR: None, None: None}[meaning(value)]


@functools.lru_cache(maxsize=1000)
def question(header: str) -> str:
    """The word that 1 stands for in a column such as `is_fake`, `target_real` or `label (0=real)`; or a blank."""
    for number, word in NUMBERED.findall(header):
        if is_plain(word) and not may_be_a_subject(word):
            return word if number == "1" else f"not {word}"
    words = [word.removeprefix("is") for word in words_of(header) if word not in QUESTION_WORDS]
    return " ".join(words) if is_plain(" ".join(words)) else ""


def in_words(header: str, cells: "pd.Series") -> "pd.Series":
    """A column's cells, with the flags of a column such as `is_real` turned into `real` and `ai`."""
    flags = {cell: FLAGS.get(label_key(cell)) for cell in cells.unique() if cell}
    if not question(header) or None in flags.values():
        return cells
    yes, no = ("ai", "real") if says_ai(question(header)) else ("real", "ai")
    return cells.map({"": ""} | {cell: yes if flag else no for cell, flag in flags.items()})


def may_be_subjects(labels: "pd.Series") -> bool:
    """Labels such as `cat` and `tree` may say only what the pictures show. `0` and `1`, `fake` and `sdxl` do not."""
    names = set(labels.unique()) - {""}
    is_binary = len(set(map(label_key, names))) <= 2 and all(map(is_code, names))
    return not is_binary and not any(meaning(name) and not may_be_a_subject(name) for name in names)


def cuts_across(labels: "pd.Series", classes: "pd.Series") -> bool:
    """Whether most labels occur in several classes."""
    return bool((classes.groupby(labels).nunique() > 1).mean() >= 0.5)
