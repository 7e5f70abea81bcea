import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True)


def test_the_root_scripts_go_from_images_to_a_submission(detection, tiny, tmp_path):
    for script, *arguments in [
        ("train_model.py", detection, "--recipe", tiny, "--backbone", "convnext"),
        ("tune_weights.py",),
        ("infer_ensemble.py", detection / "test", "--output", "out.json"),
    ]:
        done = python(ROOT / script, *arguments, "--run", "run", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert len(json.loads((tmp_path / "out.json").read_text())) == 16


def test_help_imports_no_heavy_library():
    done = python("-X", "importtime", "-m", "synthvote", "run", "--help")
    assert "--recipe" in done.stdout
    assert not {"torch", "numpy", "pandas"} & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_users_module_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "submissions").mkdir()
    assert python("-c", "import synthvote, submissions.metrics", cwd=tmp_path).returncode == 0
    (tmp_path / "models.py").touch()
    assert f"{tmp_path / 'models.py'} hides" in python("-c", "import synthvote", cwd=tmp_path).stderr
