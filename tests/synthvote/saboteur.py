"""Runs one command again and again, and breaks each try at a seeded point. Forks, so that torch is imported once.

python saboteur.py SEED ARGUMENT...

With `unbroken` for a seed, it runs the command once in the same batches, whose size moves the logits' last digits.
"""

import errno
import os
import random
import signal
import sys
from unittest import mock

import models.inference
import synthvote.cli
import synthvote.pipeline
import synthvote.resuming


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    raise KeyboardInterrupt


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


# In the order of a run: what is called, at most how many calls pass, and what then happens.
POINTS = [
    ("folds.images.scan._describe", 50, kill),
    ("os.fsync", 2, fill_disk),
    ("os.fsync", 2, kill),
    ("models.store.FeatureStore.put", 3, kill),
    ("models.store.FeatureStore.put", 3, interrupt),
    ("models.optimizer.Optimizer.step", 40, kill),
    ("synthvote.training.member._save_logits", 1, kill),
    ("os.fsync", 9, fill_disk),
    ("models.optimizer.Optimizer.step", 60, interrupt),
    *[("models.snapshots.take", 3, kill)] * 2,
    ("os.fsync", 9, kill),
    ("ensemble.tuning.fit_vote", 3, kill),
    ("synthvote.voting.saved.write_json", 1, kill),
    ("synthvote.analysis.report.render", 0, kill),
    ("synthvote.inference.engine.Engine._score_views", 2, kill),
    ("synthvote.inference.stage.write_text", 0, fill_disk),
]


def attempt(target, passes, harm):
    patch = mock.patch(target, autospec=True)
    original, calls = patch.get_original()[0], iter(range(passes))

    def sabotaged(*arguments, **options):
        if next(calls, None) is None:
            harm()
        return original(*arguments, **options)

    patch.start().side_effect = sabotaged
    synthvote.cli.main()


if __name__ == "__main__":
    seed = sys.argv.pop(1)
    os.environ["SYNTHVOTE_HOME"] = f"{sys.argv[-1]}.home"  # so that no other command has computed its features
    rng, points = random.Random(seed), [] if seed == "unbroken" else POINTS
    synthvote.resuming.SECONDS_APART, models.inference.MOST_VIEWS = 0, 4
    for target, most, harm in [*points, ("os.abort", 0, None)]:
        passes = rng.randint(min(1, most), most)
        if not os.fork():
            attempt(target, passes, harm)
        print("ended", target, os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
