import io
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from PIL import Image
from sklearn.metrics import average_precision_score

import synthvote
from augment.conditions import CONDITIONS
from augment.operations import OPERATIONS
from submissions.metrics import METRICS

ROOT = Path(__file__).parents[2]


def test_paths_bytes_pillow_images_and_arrays_score_alike(detection, detection_run):
    predictor, file = synthvote.load(detection_run), detection / "test/FAKE/F (1).png"
    pixels = np.asarray(Image.open(file))
    forms = [
        str(file),
        file.read_bytes(),
        Image.open(file),
        pixels,
        pixels / 255,
        np.asarray(Image.open(file).convert("RGBA")),
    ]
    together = predictor.predict(forms)
    assert together["image_path"].tolist() == [file.as_posix(), *"12345"] and np.ptp(together["pred"]) < 1e-5
    for form in [*forms, io.BytesIO(forms[1]), np.array([str(file)]), np.stack([pixels, pixels])]:
        assert predictor.predict(form)["pred"][0] == pytest.approx(together["pred"][0], abs=1e-5)
    for bad, cause in [
        (pixels.transpose(2, 0, 1), "shape"),
        (pixels / 1.0, "from 0 to 1"),
        ([pixels, b"x"], "number 1, the image"),
    ]:
        with pytest.raises(OSError, match=cause):
            predictor.predict(bad)


@pytest.fixture
def own_registries():
    before = [(registry, dict(registry)) for registry in (OPERATIONS, CONDITIONS, METRICS)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


def test_a_users_degradation_and_metric_are_used_and_scoring_needs_neither(own_registries, detection, tiny, tmp_path):
    amounts = []
    synthvote.add_degradation(
        "darken", lambda image, amount, rng: amounts.append(amount) or image // int(amount), (2, 4)
    )
    synthvote.add_metric("precision", average_precision_score)
    run = synthvote.Run(tmp_path / "run")
    score = run.train(
        detection, tiny, backbones="convnext", settings={"metric": "precision", "view": {"scales": [1, 0.9]}}
    )
    assert amounts and 2 <= min(amounts) < max(amounts) <= 4
    assert repr(score).startswith("precision") and score.final_score > 0.9 and "convnext" in score._repr_html_()
    assert run.evaluate(detection, ["darken"]).table("conditions").index.tolist() == ["clean", "darken"]
    command = "infer", detection / "test", "--run", run.export(tmp_path / "bundle"), "--output", tmp_path / "out.csv"
    subprocess.run([sys.executable, "-m", "synthvote", *map(str, command)], check=True)
    assert (tmp_path / "out.csv").read_text() == run.infer(detection / "test", tmp_path / "own.csv").read_text()
    with pytest.raises(ValueError, match="new name"):
        synthvote.add_metric("auc", average_precision_score)


def test_a_plugin_file_brings_them_to_the_command_line(own_registries, cli, detection_run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import synthvote\nsynthvote.add_metric('misses', lambda a, b: (a != b).sum(), True, False)"
    )
    assert "(misses," in cli("--plugin", tmp_path / "mine.py", "tune", "--run", detection_run, "--metric", "misses").out


def test_the_notebook_goes_from_the_demos_images_to_a_submission(tiny, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/submission.ipynb", 4)
    notebook.cells[1].source += f"\nRECIPE = {str(tiny)!r}"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert "GPU" in shown and "<iframe" in shown and "95% interval" in shown
    assert (tmp_path / "runs/practice/submission.json").read_text().count("image_path") == 120


@pytest.mark.parametrize("page", ["README.md", "docs/walkthroughs.md"])
def test_the_commands_that_the_docs_show_work(cli, detection, attribution, tiny, tmp_path, monkeypatch, page):
    """With tiny backbones in the built-in recipes' place, and a server that stops once it has started."""
    shutil.copytree(attribution, tmp_path, dirs_exist_ok=True)
    shutil.copytree(detection / "train", tmp_path / "photos")
    shutil.copytree(detection / "test", tmp_path / "unlabelled")
    shutil.copytree(detection / "test", tmp_path / "held-out")
    (tmp_path / "recipes").mkdir()
    for name in ("default", "quick", "gpu"):
        shutil.copy(tiny, tmp_path / f"recipes/{name}.toml")
    monkeypatch.setattr("synthvote.recipe.BUILT_IN", tmp_path / "recipes")
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))
    text = (ROOT / page).read_text()
    scripts = {"train_model.py": "train", "tune_weights.py": "tune", "infer_ensemble.py": "infer"}
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "").replace("&&", "\n").splitlines()
    commands = [shlex.split(line.replace("convnext_atto.d2_in1k", "test_convnext"), comments=True) for line in lines]
    commands = [words for words in commands if words and Path(words[0]).name in ("synthvote", "python")]
    assert len(commands) >= 6
    for program, first, *rest in commands:
        cli(scripts[first] if program == "python" else first, *rest, *["--port", 0] * (first == "serve"))
    for code in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(code, {})
