"""What a vote was trained on and how often it errs, from the run's own figures: for the model card and the web app."""

import re
from dataclasses import dataclass

from folds.messages import some
from synthvote.console import beside_final
from synthvote.export.provenance import source_and_licence, without_path
from synthvote.inference.demo import demo_warning
from synthvote.record import RunRecord
from synthvote.voting.records import RunScore


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Card:
    summary: list[str]
    limits: list[str]
    tables: list[Table]
    warning: str


def make_card(record: RunRecord, score: RunScore) -> Card:
    low, high = score.interval
    elsewhere = {"validation": "the validation images", "new_sources": "left-out sources"}
    measured_on = elsewhere.get(score.tuned_for or "", f"{score.views} images")
    like = "validation" if score.tuned_for == "validation" else "training"
    summary = [
        f"Trained on {score.images:,} images of the classes {some(score.classes, 20)}",
        f"Its {score.metric} is {score.final_score:.4f} (95% interval {low:.4f} to {high:.4f}), "
        "on images that each model was not trained on",
        *beside_final(score),
        f"On {measured_on}, its probabilities are off by {score.calibration.ece:.1%} on average",
    ]
    if score.thresholds:
        best = score.thresholds["best"]
        summary.append(f"It calls {best.fpr:.1%} of real images AI, and misses {best.fnr:.1%} of AI images")
    if record.equaliser:
        summary.append(f"Every image is first {record.equaliser}")
    limits = [
        "A score is evidence, never proof. Do not accuse anyone on the strength of it",
        f"These figures hold for images like the {like} ones. Other generators, cameras and subjects do worse",
        f"The probabilities assume the {like} set's class shares. Where AI images are rare, more alarms are false",
        "A photo of which only a part was generated is outside what it has learnt",
    ]
    sources = [
        [name, part.class_name, f"{part.rows:,}", f"{1 - part.recall:.1%}"] for name, part in score.generators.items()
    ]
    conditions = [[name, f"{part.rows:,}", f"{1 - part.accuracy:.1%}"] for name, part in score.conditions.items()]
    members = []
    starts = []
    for name, part in score.members.items():
        settings = record.recipe.members[name]
        backbone = without_path(settings["backbone"])
        members.append([name, backbone, f"{settings['size']} px", f"{part.weight:.2f}", f"{part.score:.4f}"])
        starts.append([name, *source_and_licence(settings)])
    tables = [
        Table("Errors by source", ["Source", "Class", "Views", "Wrong"], sources),
        Table("Errors by condition", ["Condition", "Views", "Wrong"], conditions),
        Table("Members", ["Member", "Backbone", "Size", "Weight", score.metric], members),
        Table("Pretrained weights", ["Member", "Source", "Licence"], starts),
    ]
    return Card(summary, limits, tables, demo_warning(score))


def as_markdown(card: Card, has_script: bool) -> str:
    lines = [
        "# Model card",
        "",
        *([card.warning, ""] if card.warning else []),
        *(f"- {_plain(line)}." for line in card.summary),
        "",
        "## Limits",
        "",
    ]
    lines += [f"- {line}." for line in [*card.limits, "The backbones' pretrained weights keep their own licences"]]
    for table in card.tables:
        rows = [f"| {' | '.join(map(_plain, row))} |" for row in [table.header, *table.rows]]
        lines += ["", f"## {table.title}", "", rows[0], "|---" * len(table.header) + "|", *rows[1:]]
    usage = "synthvote infer IMAGES --run THIS_FOLDER --output submission.json"
    lines += ["", "## Use", "", "```sh", usage, "```", ""]
    if has_script:
        commands = ["pip install -r requirements.txt", "python predict.py IMAGES submission.json"]
        lines += ["Or, in this folder and without synthvote:", "", "```sh", *commands, "```", ""]
    return "\n".join(lines)


def _plain(text: str) -> str:
    """A user's names are not to be read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&$~]|\b_|_\b)", r"\\\1", " ".join(text.split()))
