"""The export stage. A bundle is a run folder with only what scoring needs: no images, names of images or paths."""

import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from synthvote.console import say
from synthvote.export.archive import is_zip, write_zip
from synthvote.export.card import as_markdown, make_card
from synthvote.export.extra import HOW_TO_INSTALL, missing_packages
from synthvote.export.provenance import without_path
from synthvote.export.script import write_script
from synthvote.files import check_writable, staged, write_json, write_text
from synthvote.inference.engine import Engine
from synthvote.inference.fast import plan_file
from synthvote.record import DataRecord, RunRecord
from synthvote.run_folder import RunFolder
from synthvote.voting.records import TunedVote
from synthvote.voting.tuned import current_vote, refuse_lost_folds

OTHER_ARCHIVES = ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar"


def export(run: RunFolder, output: Path, onnx: bool = False, fast: bool = False, device: str = "auto") -> None:
    """`output` is a folder, or a zip if its name says so.

    With the `onnx` extra it gets a `predict.py` where that can be made. `onnx` insists on an ONNX model, and adds a
    copy of it that works by itself.
    """
    check_output(output, onnx)
    record = run.record()
    refuse_lost_folds(run, record)
    tuned = current_vote(run, record)
    if tuned.vote.guests:
        say("Added predictions are no model, so the bundle has the run's own vote")
    tuned = tuned.without_guests()
    Engine(run, tuned, "cpu")  # loads every member, and so names a file that is missing or damaged
    with staged(output) as draft, tempfile.TemporaryDirectory() as scratch:
        bundle = RunFolder(Path(scratch) if is_zip(output) else draft)
        _write_bundle(run, tuned, bundle)
        if fast:
            _add_speedups(run, tuned, bundle, device)
        # Read back, so that a bundle which would not load is never written.
        engine = Engine(bundle, current_vote(bundle, bundle.record()), "cpu", shows_progress=False)
        has_script = _add_onnx(engine, bundle, insist=onnx) and _add_script(engine, bundle)
        write_text(bundle.path / "README.md", as_markdown(make_card(engine.record, tuned.score), has_script))
        size = sum(file.stat().st_size for file in bundle.path.rglob("*"))
        if is_zip(output):
            write_zip(bundle.path, draft)
    say(f"Wrote {output} ({size / 1e6:,.0f} MB); its model card is README.md")


def check_output(output: Path, onnx: bool) -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists; name a new folder or zip")
    if output.suffix.lower() in OTHER_ARCHIVES:
        raise ValueError(f"{output}: a bundle is a folder or a .zip")
    check_writable(output)
    if onnx and (missing := missing_packages()):
        raise OSError(f"--onnx needs {missing[0]}; {HOW_TO_INSTALL}")


def _write_bundle(run: RunFolder, tuned: TunedVote, bundle: RunFolder) -> None:
    record = _for_scoring(tuned.record, tuned.vote.members)
    bundle.save_record(record)
    write_json(bundle.ensemble_file, tuned.vote.as_json())
    write_json(bundle.score_file, tuned.score.as_json())
    _copy(_model_files(run, record), run, bundle)


def _add_speedups(run: RunFolder, tuned: TunedVote, bundle: RunFolder, device: str) -> None:
    """Those for this kind of device, beside any that the run keeps for others."""
    _copy(run.fast_plans(), run, bundle)
    engine = Engine(run, tuned, device, fast=True)
    if engine.fast:
        say(str(engine.fast))
        write_json(plan_file(bundle, engine.device), asdict(engine.fast))


def _add_onnx(engine: Engine, bundle: RunFolder, insist: bool) -> bool:
    """Whether the bundle now has an ONNX model."""
    if missing_packages():
        say(f"The bundle has no predict.py; for one, {HOW_TO_INSTALL}")
        return False
    from synthvote.export.onnx_model import write_onnx, write_separate_copy

    try:
        difference = write_onnx(engine, bundle.path)
    except ValueError as error:
        if insist:
            raise ValueError(f"{error}; export without --onnx") from error
        say(f"The bundle has no predict.py, since {error}")
        return False
    say(f"The ONNX model's log-probabilities are within {difference:.1e} of torch's")
    if insist:
        write_separate_copy(bundle.path, bundle.path / "onnx")
    return True


def _add_script(engine: Engine, bundle: RunFolder) -> bool:
    """Whether the bundle now has a `predict.py`."""
    try:
        write_script(engine, bundle.path)
    except ValueError as error:
        say(f"The bundle has no predict.py, since {error}")
        return False
    return True


def _copy(files: list[Path], run: RunFolder, bundle: RunFolder) -> None:
    for file in files:
        (copy := bundle.path / file.relative_to(run.path)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)


def _for_scoring(record: RunRecord, names: list[str]) -> RunRecord:
    trained = {name: table | {"smaller_backbone": ""} for name, table in record.recipe.members.items()}
    members = {
        name: trained[name] | {key: without_path(trained[name][key]) for key in ("backbone", "weights")}
        for name in names
    }
    recipe = record.recipe.model_copy(update={"members": members, "upgrades": {}})
    data = DataRecord(images=record.data.images, hints=record.data.hints)
    return record.updated(bundle=True, recipe=recipe, asked={}, root="", data=data, budget=None)


def _model_files(run: RunFolder, record: RunRecord) -> list[Path]:
    folds = range(record.recipe.folds)
    return [file for file in map(run.likeness_file, record.recipe.members) if file.exists()] + [
        file
        for name in record.recipe.members
        for file in [run.trunk_file(name), run.history_file(name, 0), *(run.top_file(name, fold) for fold in folds)]
    ]
