"""Speed, side by side with plain_recipe.py. Prints a table.

python benchmarks/speed.py --attribution DLMMDD --run RUN --large PNGS --work DIR [PART ...]
"""

import argparse
import json
import re
import shutil
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import made_up
import pandas as pd
import torch
from commands import new_folder, peak_memory, plain_recipe, synthvote
from PIL import Image

from augment.simulator import Simulator
from folds.dataset import read_training_set
from folds.images.scan import find_unreadable
from folds.images.workers import usable_cores
from folds.readers.source import list_images
from folds.splitting.folding import deal_folds
from models.backbones import fitting_size
from models.device import choose_device
from models.members import resolve
from models.pixels import Images
from models.settings import MemberSettings
from synthvote import load
from synthvote.data.audit import examine

BACKBONES = "efficientnet_b0.ra_in1k", "convnext_tiny.fb_in22k_ft_in1k", "vit_small_patch14_dinov2.lvd142m"
# The work, its yardstick, the kit, and how they compare.
Rows = Iterator[tuple[str, ...]]


class Benchmark(argparse.Namespace):
    """The options, with a method for each part of the table."""

    @property
    def test_images(self) -> Path:
        return self.attribution / "Data/Test"

    def train(self) -> Rows:
        table = pd.read_csv(self.attribution / "Data/training.csv")[["path", "y"]].sample(frac=1, random_state=0)
        table = table[: self.images].assign(path=lambda rows: [self.attribution.resolve() / p for p in rows["path"]])
        table.to_csv(data := self.work / "training.csv", index=False)
        shared = f'trainable = "all"\ncorrelations = false\nvalidation_views = 1\nepochs = {self.epochs}'
        members = [
            f'[members.m{number}]\nbackbone = "{name}"\nsize = {fitting_size(name, self.size)}'
            for number, name in enumerate(BACKBONES)
        ]
        (recipe := self.work / "tuned.toml").write_text("\n".join([shared, *members]))
        options = "--size", self.size, "--epochs", self.epochs, "--workers", usable_cores(), "--backbones", *BACKBONES
        _, plain = plain_recipe("train", data, self.work, self.work / "plain", *options)
        _, kit = synthvote("train", data, "--run", self.work / "tuned", "--recipe", recipe)
        work = f"Fine-tuning 3 backbones on 5 folds: {len(table):,} images, {self.size} px, {self.epochs} epochs"
        yield work, f"{plain:.0f} s", f"{kit:.0f} s", _times(plain / kit)

    def exact(self) -> Rows:
        """Needs `train`, or `--trained`. Both are whole commands."""
        trained = self.trained or self.work
        command = "predict", trained / "plain", self.test_images, self.work / "plain.csv", "--workers", usable_cores()
        printed, plain = plain_recipe(*command)
        self.plain_rate, count = _rate(printed), _count(self.test_images)
        synthvote("tune", "--run", trained / "tuned")
        kit = self._infer(self.test_images, trained / "tuned")
        yield (
            f"Exact `infer` of those 15 models, {count:,} images",
            f"{plain:.0f} s",
            f"{kit:.0f} s",
            _times(plain / kit),
        )

    def fast(self) -> Rows:
        """Needs `exact`. The plain rate leaves its start-up out, and the kit's does not."""
        shutil.rmtree(self.run / "fast", ignore_errors=True)
        (first, _), (exact, exact_score), (again, fast_score) = map(self._scored, [["--fast"], [], ["--fast"]])
        count = _count(self.test_images)
        yield (
            f"`--fast` beside the exact vote, {count:,} images",
            f"{exact:.0f} s",
            f"{again:.0f} s",
            _times(exact / again),
        )
        yield "Their test scores", f"{exact_score:.4f}", f"{fast_score:.4f}", f"{fast_score - exact_score:+.4f}"
        yield "The first `--fast`, which chooses the speed-ups", "", f"{first:.0f} s", ""
        peaks: list[int] = []
        for times in (2, 20):
            folder = made_up.copies(self.test_images, times, self.work / "copies")
            with peak_memory(peaks):
                rate = times * count / self._infer(folder, self.run, "--fast")
            rates = (f"{value:.1f} images/s" for value in (self.plain_rate, rate))
            yield f"`infer --fast`, {times * count:,} images", *rates, _times(rate / self.plain_rate)
        yield (
            "Its peak memory, on the fewer and the more",
            *(f"{peak / 1e9:.2f} GB" for peak in peaks),
            _times(peaks[1] / peaks[0]),
        )

    def simulate(self) -> Rows:
        files, threads = sorted(self.large.iterdir()), torch.get_num_threads()
        plain = _rate(plain_recipe("simulate", self.large, "--size", 384, "--samples", 10 * len(files))[0])
        torch.set_num_threads(1)
        for chain, simulator in [
            ("1 or 2", Simulator(probability=1, max_operations=2)),
            ("the default 0 to 3", Simulator()),
        ]:
            asked = MemberSettings(backbone=BACKBONES[0], size=384, simulator=simulator)
            settings = resolve(asked, len(files), side=384, detection=False)
            images, started = Images(files, seed=0, memory=2**32), time.perf_counter()
            views = sum(len(images.for_training(row, settings, (n, 0))) for n in range(10) for row in range(len(files)))
            rate = views / (time.perf_counter() - started)
            work = f"Decode, {chain} operations, resize to 384 px; ten epochs, one core"
            yield work, f"{plain:.1f} images/s", f"{rate:.1f} images/s", _times(rate / plain)
        torch.set_num_threads(threads)

    def tune(self) -> Rows:
        for classes in (2, 10):
            _, seconds = synthvote(
                "tune", "--run", made_up.logits_run(100_000, 10, classes, self.work / f"logits{classes}")
            )
            yield f"`tune`, 100,000 rows, 10 members, {classes} classes", "", f"{seconds:.0f} s", ""

    def scan(self) -> Rows:
        whole = made_up.tiny_images(1_000_000, self.work / "tiny")
        pd.read_csv(whole, nrows=100_000).to_csv(tenth := whole.with_name("tenth.csv"), index=False)
        few, many = map(_seconds_to_fold, [tenth, whole])
        shutil.rmtree(whole.parent)
        yield "Scanning and folding 100,000 and 1,000,000 images", f"{few:.1f} s", f"{many:.0f} s", _times(many / few)

    def audit(self) -> Rows:
        """The command's own work, beside decoding the same files on all cores."""
        for source, count in [(self.test_images, 10_000), (self.test_images, 100_000), (self.large, 600)]:
            table = made_up.variations(source, count, self.work / "variations")
            files, started = list_images(table).rows["file"].tolist(), time.perf_counter()
            find_unreadable(files)
            decoding, started = time.perf_counter() - started, time.perf_counter()
            examine(read_training_set(table, any_order=True))
            seconds = time.perf_counter() - started
            work = f"Decoding, and auditing, {count:,} PNG files of {Image.open(files[0]).width} px"
            yield work, f"{decoding:.1f} s", f"{seconds:.1f} s", _times(seconds / decoding)
            shutil.rmtree(table.parent)

    def commands(self) -> Rows:
        small, large, run = min(self.test_images.iterdir()), min(self.large.iterdir()), ("--run", self.run)
        for command in [("--help",), ("tune", *run), ("report", *run)]:
            yield f"`{command[0]}`", "", f"{synthvote(*command)[1]:.1f} s", ""
        sample, solution = self.attribution / "sample_submission.csv", self.attribution / "solution.csv"
        yield "`score`", "", f"{synthvote('score', sample, solution)[1]:.1f} s", ""
        demo = self.work / "demo"
        yield "`demo`, which is `run` on 360 small images", "", f"{synthvote('demo', '--run', demo)[1]:.0f} s", ""
        seconds = synthvote("evaluate", demo / "practice", "--run", demo)[1]
        yield "`evaluate` of that run, 120 images under every condition", "", f"{seconds:.0f} s", ""
        for flags in ([], ["--fast"]):
            name = " ".join(["infer", *flags])
            yield f"`{name}`, one image", "", f"{self._infer(small, self.run, *flags):.1f} s", ""
            yield (
                f"`{name}`, {_count(self.large)} large images",
                "",
                f"{self._infer(self.large, self.run, *flags):.1f} s",
                "",
            )
            predictor = load(self.run, fast=bool(flags))
            calls = [min(timeit.repeat(partial(predictor.predict, file), number=1)) for file in (small, large)]
            yield (
                f"`predict`, fast={bool(flags)}: one small image, one large",
                "",
                "{:.2f} s, {:.2f} s".format(*calls),
                "",
            )

    def _infer(self, images: Path, run: Path, *flags: object) -> float:
        return synthvote("infer", images, "--run", run, "--output", self.work / "out.csv", "--force", *flags)[1]

    def _scored(self, flags: list[str]) -> tuple[float, float]:
        like = "--like", self.attribution / "sample_submission.csv"
        seconds = self._infer(self.attribution / "Data/test.csv", self.run, *like, *flags)
        printed, _ = synthvote("score", self.work / "out.csv", self.attribution / "solution.csv")
        return seconds, json.loads(printed)["final_score"]


PARTS = "train", "exact", "fast", "simulate", "tune", "scan", "audit", "commands"


def _seconds_to_fold(table: Path) -> float:
    started = time.perf_counter()
    deal_folds(read_training_set(table), folds=5, seed=0, together="group")
    return time.perf_counter() - started


def _rate(printed: str) -> float:
    return float(re.findall(r"([\d.]+) images/s", printed)[-1])


def _count(folder: Path) -> int:
    return len(list(folder.iterdir()))


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--attribution", type=Path, help="holds Data/, sample_submission.csv and solution.csv")
    parser.add_argument("--run", type=Path, help="a run on that data; its fast/ is made anew")
    parser.add_argument("--large", type=Path, help="a folder of 1024 px PNG files")
    parser.add_argument("--images", type=int, default=280, help="how many of the training images to fine-tune on")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--trained", type=Path, help="an earlier --work, whose fine-tuned models to infer with")
    parser.add_argument("--work", type=new_folder, required=True, help="a new folder")
    benchmark = parser.parse_args(namespace=Benchmark())
    benchmark.work.mkdir(parents=True)
    print(f"{choose_device()}; {usable_cores()} cores\n")
    print("| Work | Yardstick | synthvote | Ratio |\n|---|---|---|---|")
    for part in benchmark.parts:
        for row in getattr(benchmark, part)():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
