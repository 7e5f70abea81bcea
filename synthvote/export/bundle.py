"""The export stage. A bundle is a run folder with only what scoring needs: no images, names of files or paths."""

import shutil
from pathlib import Path
from typing import Any

from synthvote.console import say
from synthvote.export.card import as_markdown, make_card
from synthvote.files import check_writable, staged, write_json, write_text
from synthvote.inference.predictor import Predictor
from synthvote.run_folder import RunFolder, read_json
from synthvote.voting.tuned import refresh


def export(run: RunFolder, output: Path, onnx: bool = False, fast: bool = False, device: str = "auto") -> None:
    if output.exists():
        raise FileExistsError(f"{output} exists; name a new folder")
    check_writable(output)
    if onnx:
        from synthvote.export.onnx_model import write_onnx  # before any work, since it is an extra
    ensemble, score = refresh(run), read_json(run.score_file)
    if fast:
        say(str(Predictor(run, device, fast=True).fast))
    if ensemble.pop("guests", None) and score.pop("with_guests"):
        say("Added predictions are no model, so the bundle has the run's own vote")
    record = _for_scoring(run.record(), ensemble["members"])
    with staged(output) as draft:
        bundle = RunFolder(draft)
        bundle.save_record(record)
        write_json(bundle.ensemble_file, ensemble)
        write_json(bundle.score_file, score)
        write_text(draft / "README.md", as_markdown(make_card(record, score)))
        for file in [*_model_files(run, record), *(run.fast_plans() if fast else [])]:
            (copy := draft / file.relative_to(run.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        predictor = Predictor(bundle, "cpu")  # so that a bundle which would not load is never written
        if onnx:
            say(f"The ONNX model's log-probabilities are within {write_onnx(predictor, draft / 'onnx'):.1e} of torch's")
    size = sum(file.stat().st_size for file in output.rglob("*"))
    say(f"Wrote {output} ({size / 1e6:,.0f} MB); its model card is README.md")


def _for_scoring(record: dict[str, Any], names: list[str]) -> dict[str, Any]:
    members = {name: record["recipe"]["members"][name] | {"weights": ""} for name in names}
    kept = {key: record[key] for key in ("classes", "equaliser", "second_folds", "folds_digest", "versions")}
    data = {key: record["data"][key] for key in ("images", "hints")}
    recipe = record["recipe"] | {"members": members, "upgrades": {}}
    return {"bundle": True, "recipe": recipe, "asked": {}, "root": "", "data": data} | kept


def _model_files(run: RunFolder, record: dict[str, Any]) -> list[Path]:
    folds = range(record["recipe"]["folds"])
    return [
        file
        for name in record["recipe"]["members"]
        for file in [run.trunk_file(name), run.history_file(name, 0), *(run.top_file(name, fold) for fold in folds)]
    ]
