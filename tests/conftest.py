import os
import shutil
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image

# No test may depend on a download.
os.environ["HF_HUB_OFFLINE"] = "1"
# Tests run side by side, and torch's threads would wait on each other's cores.
os.environ["OMP_NUM_THREADS"] = "1"

TINY_RECIPE = """
folds = 3
trials = 8
validation_views = 2
pretrained = false
size = 32
epochs = 3
train_views = 2
batch_size = 16
correlations = false

[members.efficientnet]
backbone = "test_efficientnet"
trainable = "all"
head_lr = 3e-3

[members.convnext]
backbone = "test_convnext"

[members.vit]
backbone = "test_vit"
trainable = 1
depth = 2
head_lr = 3e-3
"""


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def refuses(self, *words):
        """Failed with one line that holds these words."""
        line = self.err.replace("\r", "\n").strip().splitlines()[-1] if self.err.strip() else ""
        assert self.status == 1, self
        assert line.startswith("error: ") and "Traceback" not in self.err
        for word in words:
            assert str(word) in line
        return True


@pytest.fixture
def cli(capsys, monkeypatch):
    """Call the command line in this process, which saves importing torch each time."""
    from synthvote.cli import main

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["synthvote", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        outcome = Outcome(stop.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return call


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    """The user's own evaluation-only sets are no concern of the tests."""
    os.environ["SYNTHVOTE_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(scope="session", autouse=True)
def _without_onnx_extra():
    """An ONNX model adds seconds to every export, so only the tests that ask for `onnx_extra` find the extra."""
    from synthvote.export import extra

    packages, extra.PACKAGES = extra.PACKAGES, ("an_absent_package",)
    return packages


@pytest.fixture
def onnx_extra(_without_onnx_extra, monkeypatch):
    monkeypatch.setattr("synthvote.export.extra.PACKAGES", _without_onnx_extra)


@pytest.fixture
def refused(cli):
    return lambda *arguments, saying: cli(*arguments, status=1).refuses(*saying)


def _draw(file, seed, tint=None, size=24):
    """Noise, in which the channel `tint` is the brighter and the picture as a whole gets lighter with it."""
    pixels = np.random.default_rng(seed).integers(0, 90, (size, size, 3))
    if tint is not None:
        pixels += 50 * tint
        pixels[..., tint] += 60
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(file)
    return file


@pytest.fixture(scope="session")
def draw():
    return _draw


def _scene(seed, height=64, width=64):
    """Detail at every scale, as in a photo."""
    rng = np.random.default_rng(seed)
    spectrum = np.fft.rfft2(
        rng.normal(size=(height, width, 1)) + 0.3 * rng.normal(size=(height, width, 3)), axes=(0, 1)
    )
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)).clip(min=0.03)[..., None]
    pixels = np.fft.irfft2(spectrum / frequency ** rng.uniform(1, 1.5), (height, width), axes=(0, 1))
    return Image.fromarray((128 + rng.uniform(25, 50) * pixels / pixels.std()).clip(0, 255).astype(np.uint8))


@pytest.fixture(scope="session")
def scene():
    return _scene


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    file = tmp_path_factory.mktemp("recipe") / "tiny.toml"
    file.write_text(TINY_RECIPE)
    return file


@pytest.fixture(scope="session")
def detection(tmp_path_factory):
    """CIFAKE's layout, where FAKE sorts first and names hold spaces."""
    root = tmp_path_factory.mktemp("detection")
    seed = 0
    for split, count in (("train", 30), ("test", 8)):
        for tint, label in ((0, "REAL"), (2, "FAKE")):
            for number in range(count):
                _draw(root / split / label / f"{label[0]} ({number}).png", seed := seed + 1, tint)
    return root


@pytest.fixture(scope="session")
def attribution(tmp_path_factory):
    """The DLMMDD layout."""
    root = tmp_path_factory.mktemp("attribution")
    training, test, solution = ["ID,path,y,prompt"], ["ID,path"], []
    for number in range(60):
        path = f"Data/Training/{number}.png"
        _draw(root / path, number, number % 3)
        training.append(f"{number},{path},{number % 3},p{number // 6}")
    for number in range(60, 72):
        _draw(root / f"Data/Test/{number}.png", number, number % 3)
        test.append(f"0{number},Data/Test/{number}.png")
        solution.insert(0, (f"0{number}", number % 3))
    (root / "Data/training.csv").write_text("\n".join(training))
    (root / "Data/test.csv").write_text("\n".join(test))
    (root / "Data/sources.txt").write_text("Red\n=Green $x^$\nBlue\n")
    (root / "solution.csv").write_text("ID,TARGET\n" + "".join(f"{name},{label}\n" for name, label in solution))
    (root / "sample_submission.csv").write_text("ID,TARGET\n" + "".join(f"{name},0\n" for name, _ in solution))
    return root


def _trained(factory, data, recipe, **options):
    from synthvote.run_folder import RunFolder
    from synthvote.training.request import Request
    from synthvote.training.stage import train

    run = factory.mktemp("run")
    train(RunFolder(run), Request(data, str(recipe), **options))
    return run


@pytest.fixture(scope="session")
def _detection_run(tmp_path_factory, detection, tiny):
    return _trained(tmp_path_factory, detection, tiny)


@pytest.fixture(scope="session")
def _attribution_run(tmp_path_factory, attribution, tiny):
    from folds.manifest import Hints

    return _trained(tmp_path_factory, attribution, tiny, hints=Hints(group="prompt"))


@pytest.fixture
def detection_run(_detection_run, tmp_path):
    """A trained, untuned run of the test's own; being a copy, it also shows that a run can be moved."""
    return shutil.copytree(_detection_run, tmp_path / "detection_run")


@pytest.fixture
def attribution_run(_attribution_run, tmp_path):
    return shutil.copytree(_attribution_run, tmp_path / "attribution_run")
