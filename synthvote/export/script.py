"""Putting `predict.py` into a bundle, with copies of the kit's modules that it imports."""

import shutil
from pathlib import Path

from augment.conditions import BUILT_IN_CONDITIONS
from folds.messages import some
from synthvote.files import write_text
from synthvote.inference.engine import Engine

SCRIPT = Path(__file__).with_name("predict.py")
SOURCE_ROOT = Path(__file__).parents[2]
# These may import only the standard library, NumPy, Pillow and each other.
MODULES = {
    "augment": ["bicubic", "equalise", "framing", "primitives", "working_copy"],
    "ensemble": ["probabilities"],
    "folds": ["classes", "manifest", "messages", "tables", "words"],
    "folds/images": ["colour", "decode", "jpeg_repair", "memory"],
    "folds/readers": ["inventory"],
    "submissions": ["form"],
}
REQUIREMENTS = ["numpy>=2.0", "onnxruntime>=1.19", "pillow>=11.3"]
# Degraded test views need these too, and they may also import OpenCV.
DEGRADING_MODULES = {"augment": ["chains", "conditions", "names", "operations"]}
OPENCV = "opencv-python-headless>=4.10"


def write_script(engine: Engine, folder: Path) -> None:
    conditions = {name for member in engine.members.values() for name in member.preprocessing.view.degraded}
    if own := conditions - BUILT_IN_CONDITIONS:
        raise ValueError(f"its test views need {some(sorted(own))} from your own code")
    shutil.copyfile(SCRIPT, folder / SCRIPT.name)
    _copy_modules(MODULES, folder / "kit")
    if conditions:
        _copy_modules(DEGRADING_MODULES, folder / "kit")
    requirements = [*REQUIREMENTS, OPENCV] if conditions else REQUIREMENTS
    write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in requirements))


def _copy_modules(modules: dict[str, list[str]], target: Path) -> None:
    for package, names in modules.items():
        (target / package).mkdir(parents=True, exist_ok=True)
        for name in ["__init__", *names]:
            shutil.copyfile(SOURCE_ROOT / package / f"{name}.py", target / package / f"{name}.py")
