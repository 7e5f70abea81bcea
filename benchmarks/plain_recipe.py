"""The yardstick of the benchmarks: a published attribution recipe in ordinary PyTorch, with none of the kit's code.

Each backbone is fine-tuned on each fold in turn, on images that Pillow degrades, with MixUp and label smoothing.
All models then vote equally on each image and its mirror image.

python benchmarks/plain_recipe.py train TABLE ROOT MODELS      TABLE is a CSV of `path`, from ROOT, and class number `y`
python benchmarks/plain_recipe.py predict MODELS FOLDER OUT    OUT is a CSV of each class's probability
python benchmarks/plain_recipe.py simulate FOLDER              how fast one core makes training images

Do not speed it up: every published ratio is measured against the work that it does.
"""

import argparse
import io
import random
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from sklearn.model_selection import StratifiedKFold
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn
from torch.utils.data import DataLoader, Dataset, StackDataset
from torchvision.transforms.functional import normalize, to_tensor  # type: ignore[import-untyped]

BACKBONES = ["efficientnet_b4.ra2_in1k", "convnext_tiny.fb_in22k_ft_in1k"]
BATCH_SIZE = 32
MIXUP_ALPHA = 0.2
LABEL_SMOOTHING = 0.1
# Multiples of `--lr`, by how a backbone's name starts.
RATE_FACTORS = {"efficientnet": 5, "vit": 0.3}
IMAGE_SUFFIXES = ".jpeg", ".jpg", ".png", ".webp"
BICUBIC = Image.Resampling.BICUBIC
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

bfloat16_on_gpu = partial(torch.autocast, DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


def compress(image: Image.Image, codec: str) -> Image.Image:
    image.save(file := io.BytesIO(), codec, quality=random.randint(40, 95))
    return Image.open(file).convert("RGB")


def crop(image: Image.Image, share: float | None = None) -> Image.Image:
    share = share or random.uniform(0.78, 0.98)
    width, height = (round(share * side) for side in image.size)
    left, top = round((image.width - width) / 2), round((image.height - height) / 2)
    return image.crop((left, top, left + width, top + height))


def resize(image: Image.Image, factor: float | None = None) -> Image.Image:
    factor = factor or random.uniform(0.55, 1.25)
    return image.resize((round(factor * image.width), round(factor * image.height)), BICUBIC)


def rotate(image: Image.Image) -> Image.Image:
    """The crop removes the blank corners."""
    return crop(image.rotate(random.uniform(-8, 8), BICUBIC), 0.88)


def blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(radius=random.uniform(0.25, 1.5)))


def change_tones(image: Image.Image) -> Image.Image:
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast):
        image = enhancer(image).enhance(random.uniform(0.75, 1.25))
    return image


def greyscale(image: Image.Image) -> Image.Image:
    return ImageOps.grayscale(image).convert("RGB")


def imitate_super_resolution(image: Image.Image) -> Image.Image:
    soft = resize(image, 0.6).resize(image.size, Image.Resampling.LANCZOS)
    return ImageEnhance.Sharpness(soft).enhance(1.7)


DEGRADATIONS: list[Callable[[Image.Image], Image.Image]] = [
    partial(compress, codec="JPEG"),
    partial(compress, codec="WEBP"),
    crop,
    resize,
    rotate,
    blur,
    change_tones,
    greyscale,
    imitate_super_resolution,
]


def augment(image: Image.Image) -> Image.Image:
    """One or two degradations, and half of the time a flip."""
    for degrade in random.sample(DEGRADATIONS, k=random.randint(1, 2)):
        image = degrade(image)
    return ImageOps.mirror(image) if random.random() < 0.5 else image


class Squares(Dataset[torch.Tensor]):
    """Normalised squares. A file is decoded again whenever it is asked for."""

    def __init__(self, files: Sequence[Path], size: int, augmented: bool = False) -> None:
        self.files = files
        self.size = size
        self.augmented = augmented

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> torch.Tensor:
        image = Image.open(self.files[row]).convert("RGB")
        if self.augmented:
            image = augment(image)
        square = to_tensor(image.resize((self.size, self.size), BICUBIC))
        return normalize(square, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)


def new_model(backbone: str, size: int, classes: int, pretrained: bool) -> nn.Module:
    if backbone.startswith("vit"):  # its position embedding has to fit the size
        return timm.create_model(backbone, pretrained, num_classes=classes, img_size=size).to(DEVICE)
    return timm.create_model(backbone, pretrained, num_classes=classes).to(DEVICE)


def fit(model: nn.Module, batches: DataLoader, rate: float, epochs: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, T_0=epochs)
    cross_entropy = nn.CrossEntropyLoss(label_smoothing=LABEL_SMOOTHING)
    for _ in range(epochs):
        for squares, labels in batches:
            squares, labels = squares.to(DEVICE), labels.to(DEVICE)
            own_share = np.random.beta(MIXUP_ALPHA, MIXUP_ALPHA)  # noqa: NPY002
            others = torch.randperm(len(squares), device=DEVICE)
            with bfloat16_on_gpu():
                logits = model(squares[others].lerp(squares, own_share))
            loss = own_share * cross_entropy(logits, labels) + (1 - own_share) * cross_entropy(logits, labels[others])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        scheduler.step()


@torch.no_grad()
def mean_probabilities(models: Sequence[nn.Module], images: Squares, workers: int) -> np.ndarray:
    def probabilities(model: nn.Module, squares: torch.Tensor) -> torch.Tensor:
        with bfloat16_on_gpu():
            both_flips = model(squares) + model(squares.flip(-1))
        return (both_flips.float() / 2).softmax(1)

    for model in models:
        model.eval()
    means = []
    for batch in DataLoader(images, BATCH_SIZE, num_workers=workers):
        squares = batch.to(DEVICE)
        means.append(torch.stack([probabilities(model, squares) for model in models]).mean(0).cpu())
    return torch.cat(means).numpy()


def find_images(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in IMAGE_SUFFIXES]


class Recipe(argparse.Namespace):
    """The options, with a method for each command."""

    def train(self) -> None:
        table = pd.read_csv(self.table)
        table["file"] = [self.root / path for path in table["path"]]
        self.models.mkdir(parents=True, exist_ok=True)
        splitter = StratifiedKFold(self.folds, shuffle=True, random_state=0)
        for fold, (trained, held_out) in enumerate(splitter.split(table, table["y"])):
            if self.only_fold is None or self.only_fold == fold:
                for backbone in self.backbones:
                    self._train_one(
                        backbone, fold, table.iloc[trained], table.iloc[held_out], int(table["y"].max()) + 1
                    )

    def predict(self) -> None:
        """The rate that it prints leaves out loading the models."""
        files, models = find_images(self.folder), []
        for file in sorted(self.models.glob("*.pt")):
            checkpoint = torch.load(file, map_location=DEVICE)
            weights = checkpoint.pop("weights")
            models.append(new_model(**checkpoint, pretrained=False))
            models[-1].load_state_dict(weights)
        started = time.perf_counter()
        probabilities = mean_probabilities(models, Squares(files, checkpoint["size"]), self.workers)
        print(f"{len(models)} models: {len(files) / (time.perf_counter() - started):.2f} images/s")
        names = [file.relative_to(self.folder).as_posix() for file in files]
        pd.DataFrame(probabilities, names).to_csv(self.out, index_label="image_path")

    def simulate(self) -> None:
        torch.set_num_threads(1)
        squares = Squares(find_images(self.folder), self.size, augmented=True)
        started = time.perf_counter()
        for sample in range(self.samples):
            squares[sample % len(squares)]
        print(f"{self.samples / (time.perf_counter() - started):.1f} images/s")

    def _train_one(self, backbone: str, fold: int, trained: pd.DataFrame, held_out: pd.DataFrame, classes: int) -> None:
        started = time.perf_counter()
        model = new_model(backbone, self.size, classes, pretrained=True)
        squares = Squares(trained["file"].tolist(), self.size, augmented=True)
        labelled = StackDataset(squares, trained["y"].tolist())
        batches = DataLoader(labelled, BATCH_SIZE, shuffle=True, drop_last=True, num_workers=self.workers)
        factor = next((factor for family, factor in RATE_FACTORS.items() if backbone.startswith(family)), 1)
        fit(model, batches, factor * self.lr, self.epochs)
        answers = mean_probabilities([model], Squares(held_out["file"].tolist(), self.size), self.workers).argmax(1)
        checkpoint = {"backbone": backbone, "size": self.size, "classes": classes, "weights": model.state_dict()}
        torch.save(checkpoint, self.models / f"{backbone}-{fold}.pt")
        accuracy, seconds = np.mean(answers == held_out["y"]), time.perf_counter() - started
        print(f"{backbone} fold {fold}: clean accuracy {accuracy:.4f}, {seconds:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, *paths: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name)
        for path in paths:
            command.add_argument(path, type=Path)
        command.add_argument("--size", type=int, default=384, help="of the squares; predict takes the models' own")
        command.add_argument("--workers", type=int, default=2, help="loader processes")
        return command

    train = add_command("train", "table", "root", "models")
    train.add_argument("--backbones", nargs="+", default=BACKBONES)
    train.add_argument("--epochs", type=int, default=8)
    train.add_argument("--folds", type=int, default=5)
    train.add_argument("--only-fold", type=int)
    train.add_argument("--lr", type=float, default=2e-4)
    add_command("predict", "models", "folder", "out")
    add_command("simulate", "folder").add_argument("--samples", type=int, default=300)
    recipe = parser.parse_args(namespace=Recipe())
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    torch.manual_seed(0)
    getattr(recipe, recipe.command)()


if __name__ == "__main__":
    main()
