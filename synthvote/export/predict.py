"""Score a folder of images and write a submission, as `synthvote infer` does.

It needs Python 3.11 or later and the packages in requirements.txt, and no network.
"""
# ruff: noqa: E402

import argparse
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
if __name__ == "__main__":
    sys.path.insert(0, str(BUNDLE / "kit"))  # copies of synthvote's own modules
    sys.dont_write_bytecode = True
    # Those modules would resize with torch if it were installed, and importing it takes seconds.
    sys.modules["torch"] = None  # type: ignore[assignment]
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

from augment.equalise import Equaliser
from augment.framing import Framing
from augment.working_copy import WorkingCopies
from ensemble.probabilities import decide
from folds.classes import Classes
from folds.images.decode import is_image, with_pixels
from folds.images.memory import LARGE_PIXELS
from folds.manifest import left_out_note
from folds.messages import first_sentence, legible
from folds.readers.inventory import take_inventory
from submissions.form import Values, check_suffix, usual_form, usual_values

# A CPU is fastest while a batch's activations fit its caches.
BATCH_PIXELS, MOST_BATCH_IMAGES = 2**18, 64


class Model:
    """`vote.onnx`, fed as `preprocessing.json` describes."""

    def __init__(self, bundle: Path) -> None:
        described = json.loads((bundle / "preprocessing.json").read_bytes())
        self.classes = Classes(described["labels"], described["names"], described["real"])
        self.thresholds: list[float] = described["thresholds"]
        self.values: Values = "labels" if described["takes_labels"] else "probabilities"
        self.copies = WorkingCopies(Equaliser(**described["equaliser"]), LARGE_PIXELS)
        self.inputs: dict[str, tuple[Framing, int]] = {}
        for name, each in described["inputs"].items():
            view = each["view"]
            framing = Framing(view["fit"], view["crops"], tuple(view["scales"]), tuple(view["degraded"]))
            self.inputs[name] = framing, each["size"]
        self.session = _open_session(bundle / "vote.onnx")

    def probabilities(self, files: list[Path]) -> np.ndarray:
        """As (image, class). Only one batch of images is held at a time."""
        pixels = max(framing.test_count * size**2 for framing, size in self.inputs.values())
        count = min(max(1, BATCH_PIXELS // pixels), MOST_BATCH_IMAGES)
        batches = []
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(files), count):
                shown = list(pool.map(self._read, files[start : start + count]))
                feed = {name: np.array([squares[name] for squares in shown]) for name in self.inputs}
                batches.append(self.session.run(None, feed)[0])
        # float32 rounds sure answers to 1, and such ties would lower AUC. The other classes' small shares are
        # still exact, so dividing by the sum in float64 sets them apart again.
        probabilities = np.concatenate(batches).astype(float)
        return probabilities / probabilities.sum(1, keepdims=True)

    def _read(self, file: Path) -> dict[str, list[np.ndarray]]:
        try:
            return with_pixels(file, self._squares)
        except OSError as error:
            raise OSError(f"cannot read {error}; nothing was written") from None

    def _squares(self, image: np.ndarray) -> dict[str, list[np.ndarray]]:
        kinds = {framing.native for framing, _ in self.inputs.values()}
        copies = {native: self.copies.equalise(self.copies.make(image, native)) for native in kinds}
        return {
            name: framing.for_testing(copies[framing.native], size) for name, (framing, size) in self.inputs.items()
        }


def predict(images: Path, output: Path, force: bool) -> None:
    suffix = check_suffix(output)
    if output.is_dir():
        raise IsADirectoryError(f"{output} is a folder; OUTPUT names a .json or .csv file")
    if output.exists() and not force:
        raise FileExistsError(f"{output} exists; pass --force to replace it")
    root, paths = _list_images(images)
    model, ids = Model(BUNDLE), list(map(legible, paths))
    form = usual_form(suffix, ids, ids, model.classes, usual_values(suffix, model.values))
    output.parent.mkdir(parents=True, exist_ok=True)
    draft = output.with_name(f".predict-{os.getpid()}.partial")
    try:
        draft.touch()  # so that a folder which cannot be written to costs no inference
        probabilities = model.probabilities([root / path for path in paths])
        draft.write_bytes(form.fill(probabilities, decide(probabilities, model.thresholds)).encode())
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)
    print(legible(f"Wrote {output}: {len(paths):,} rows of {form.holds}"))


def _list_images(images: Path) -> tuple[Path, list[str]]:
    """A folder, and the images' paths from there."""
    if not images.exists():
        raise FileNotFoundError(f"{images} does not exist")
    if not images.is_dir():
        if not is_image(images):
            raise ValueError(f"{images} is no folder or image; tables and archives need `synthvote infer`")
        return images.parent, [images.name]
    inventory = take_inventory(images)
    if not inventory.images:
        raise ValueError(f"{images} holds no images")
    if inventory.others:
        print(left_out_note(inventory.others, "no images", noun="file"))
    return images, inventory.images


def _open_session(file: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised anyway
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
    try:
        return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise OSError(f"cannot load {file}, which needs members/ beside it: {first_sentence(error)}") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", metavar="IMAGES", type=Path, help="a folder, with its subfolders, or one image")
    parser.add_argument("output", metavar="OUTPUT", type=Path, help="a .json or .csv file")
    parser.add_argument("--force", action="store_true", help="replace OUTPUT if it exists")
    options = parser.parse_args()
    try:
        predict(options.images, options.output, options.force)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
