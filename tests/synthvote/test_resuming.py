import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import synthvote
from synthvote.files import digest
from synthvote.run_folder import RunFolder

MEMBERS = "efficientnet", "convnext", "vit"
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def read(file):
    return json.loads(file.read_text())


def logits(run, members=MEMBERS):
    return np.concatenate([RunFolder(run).out_of_fold(name, fold)["logits"] for name in members for fold in range(3)])


def start(*arguments):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=ONE_THREAD,
    )


def finish(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0 and "Traceback" not in err, err[-3000:]
    return out


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_run_that_is_broken_in_every_stage_ends_as_an_unbroken_one(detection, tiny, tmp_path):
    keys = ["ema=0.9", "dropout=0.1", "frozen_epochs=1", "members.convnext.size=160", "members.convnext.epochs=2"]
    command = (
        "run",
        detection,
        "--test",
        detection / "test",
        "--recipe",
        tiny,
        *(f"--set={key}" for key in keys),
        "--run",
    )
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    unbroken = start(Path(__file__).with_name("saboteur.py"), "unbroken", *command, whole)
    printed = finish(start(Path(__file__).with_name("saboteur.py"), 0, *command, broken))
    assert finish(unbroken).endswith(" 0\n")
    *ends, last = (int(line.split()[-1]) for line in printed.splitlines() if line.startswith("ended"))
    assert all(ends) and last == 0 and "scored by an earlier try" in printed
    assert np.array_equal(logits(broken), logits(whole))
    assert read(broken / "score.json") == read(whole / "score.json")
    found, wanted = (pd.read_json(run / "submission.json")["pred"].tolist() for run in (broken, whole))
    assert found == pytest.approx(wanted, abs=1e-5)
    assert not [file for file in broken.glob("cache/*") if file.suffix != ".lock"]
    assert not list(broken.rglob("*.partial"))


def test_at_most_an_epoch_is_trained_again(cli, detection, tiny, tmp_path, monkeypatch):
    from models.optimizer import Optimizer

    steps, step = [], Optimizer.step

    def counted(optimizer):
        steps.append(1)
        if len(steps) == 6:  # the second step of the third epoch
            raise KeyboardInterrupt
        step(optimizer)

    monkeypatch.setattr("synthvote.resuming.SECONDS_APART", 0)
    monkeypatch.setattr(Optimizer, "step", counted)
    command = "train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "vit", "--fold", 0
    cli(*command, status=130)
    cli(*command)
    assert len(steps) == 6 + 2


def test_a_fold_resumes_in_another_precision(cli, detection, tiny, tmp_path, monkeypatch):
    command = "train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--backbone", "vit", "--fold", 0
    with monkeypatch.context() as patch:
        patch.setattr("synthvote.resuming.SECONDS_APART", 0)
        patch.setattr("synthvote.training.member._save_logits", lambda *arguments: sys.exit(9))
        cli(*command, status=9)
    assert "vit fold 0: accuracy" in cli(*command, "--set", "precision=float16").out


@pytest.mark.parametrize(("member", "scratch"), [("vit", "fold0.safetensors"), ("convnext", "features.sqlite")])
def test_damaged_progress_is_not_resumed_from(
    cli, detection, detection_run, tiny, tmp_path, monkeypatch, member, scratch
):
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))
    run = RunFolder(tmp_path / "run")
    command = "train", detection, "--run", run.path, "--recipe", tiny, "--backbone", member, "--fold", 0
    with monkeypatch.context() as patch:
        patch.setattr("synthvote.resuming.SECONDS_APART", 0)
        patch.setattr("synthvote.training.member._save_logits", lambda *arguments: sys.exit(9))
        cli(*command, status=9)
    (file,) = tmp_path.rglob(scratch)
    content = file.read_bytes()
    middle = len(content) // 2
    file.write_bytes(content[:middle] + bytes(16384) + content[middle + 16384 :])
    printed = cli(*command).out
    assert f"{scratch} is damaged" in printed or "convnext: features of" in printed
    unbroken = RunFolder(detection_run).out_of_fold(member, 0)
    assert np.array_equal(run.out_of_fold(member, 0)["logits"], unbroken["logits"])


def test_a_run_on_google_drive_keeps_only_finished_work_there(
    cli, detection, detection_run, tiny, tmp_path, monkeypatch
):
    run, home, written = tmp_path / "drive/MyDrive/synthvote/run", tmp_path / "home", []
    command = "train", detection, "--run", run, "--recipe", tiny
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda draft, target: written.append(target) or replace(draft, target))
    monkeypatch.setattr("synthvote.resuming.SECONDS_APART", 0)
    monkeypatch.setenv("SYNTHVOTE_HOME", str(home))
    with monkeypatch.context() as patch:
        patch.setattr("synthvote.training.member._save_logits", lambda *arguments: sys.exit(9))
        cli(*command, "--backbone", "vit", status=9)
    cli(*command, "--fold", 0)
    shutil.rmtree(home)  # a new machine
    assert "fold 0: accuracy" not in cli(*command).out
    assert np.array_equal(logits(run), logits(detection_run))
    assert "fold0.safetensors" in {file.name for file in written if file.is_relative_to(home)}
    on_drive = [file for file in written if file.is_relative_to(run) and file.parent != run]
    assert len(on_drive) == len(set(on_drive)) and all(file.exists() for file in on_drive)
    assert not list(home.rglob("progress.*"))


def test_two_commands_share_the_folds_and_never_train_the_same_one(detection, tiny, tmp_path):
    command = "-m", "synthvote", "train", detection, "--run", tmp_path / "run", "--recipe", tiny, "--set", "epochs=8"
    printed = list(map(finish, [start(*command), start(*command)]))
    trained = [[line.split(":")[0] for line in out.splitlines() if ": accuracy" in line] for out in printed]
    assert all(trained) and sorted(trained[0] + trained[1]) == sorted(
        f"{n} fold {k}" for n in MEMBERS for k in range(3)
    )


# Such a thread aborts the process only now and then. The failed check prints a traceback, which `finish` refuses.
NO_GLOO_THREAD_AT_EXIT = """
import atexit, pathlib

@atexit.register
def check():
    names = [file.read_text() for file in pathlib.Path("/proc/self/task").glob("*/comm")]
    assert not any("gloo" in name for name in names), names
"""


def test_two_ranks_lose_no_row_and_score_as_one_process_does(cli, detection, tiny, detection_run, tmp_path):
    def torchrun(*arguments):
        launcher = (
            "-m",
            "torch.distributed.run",
            "--nproc-per-node=2",
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
        )
        return finish(start(*launcher, "--local-addr=127.0.0.1", *arguments))

    (watch := tmp_path / "watch.py").write_text(NO_GLOO_THREAD_AT_EXIT)

    run, script = RunFolder(tmp_path / "run"), Path(synthvote.__file__).parent.parent / "train_model.py"
    torchrun("--", script, detection, "--run", run.path, "--recipe", tiny, "--backbone", "convnext")
    watched = "-m", "--", "synthvote", "--plugin", watch
    torchrun(*watched, "train", detection, "--run", run.path, "--backbone", "efficientnet")
    torchrun(*watched, "run", detection, "--run", run.path, "--test", detection / "test")
    assert [read(run.history_file("efficientnet", fold))["ranks"] for fold in range(3)] == [1, 1, 2]
    for name in MEMBERS:
        for fold in range(3):
            ours, alone = (each.out_of_fold(name, fold) for each in (run, RunFolder(detection_run)))
            assert all(np.array_equal(ours[key], alone[key]) for key in ("row", "condition"))
            assert np.corrcoef(np.diff(ours["logits"]).ravel(), np.diff(alone["logits"]).ravel())[0, 1] > 0.8
    cli("tune", "--run", detection_run)
    assert read(run.score_file)["final_score"] == pytest.approx(
        read(detection_run / "score.json")["final_score"], abs=0.03
    )
    sharded, whole = pd.read_json(run.path / "submission.json"), synthvote.load(run.path).predict(detection / "test")
    assert sharded["pred"].tolist() == pytest.approx(whole["pred"].tolist(), abs=1e-5)


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 64])
def test_every_fold_is_assigned_once_and_no_rank_is_in_two_teams(ranks):
    from models.settings import MemberSettings
    from synthvote.cluster import assign

    members = {
        name: MemberSettings(backbone="any", trainable=depth, batch_size=32)
        for name, depth in zip("abc", (1, 0, 1), strict=True)
    }
    missing = {"a": [0, 1, 2, 3, 4], "b": [1, 2], "c": [4]}
    work = assign(missing, members, ranks)
    assert sorted((each.member, fold) for each in work for fold in each.folds) == [
        (n, k) for n in missing for k in missing[n]
    ]
    in_teams = [rank for each in work if len(each.ranks) > 1 for rank in each.ranks]
    assert len(in_teams) == len(set(in_teams)) and len({rank for each in work for rank in each.ranks}) >= min(ranks, 24)


def test_changes_are_named_and_data_that_only_moved_is_accepted(cli, refused, draw, detection, detection_run, tmp_path):
    data = shutil.copytree(detection / "train", tmp_path / "moved")
    rows = RunFolder(detection_run).folds()
    rows.assign(path=[data / path for path in rows["path"]])[["path", "label"]].to_csv(tmp_path / "absolute.csv")
    for source in (data, tmp_path / "absolute.csv"):
        assert "to train" not in cli("train", source, "--run", detection_run).out
    draw(data / "REAL/R (3).png", 777)
    (data / "FAKE/F (1).png").rename(data / "FAKE/other.png")
    refused(
        "train", data, "--run", detection_run, saying=["pixels differ (1: REAL/R (3).png)", "gone (1: FAKE/F (1).png)"]
    )


def test_members_and_folds_from_another_machine_merge(cli, refused, detection, detection_run, tiny, tmp_path):
    here, there, flags = tmp_path / "here", tmp_path / "there", ("--recipe", tiny, "--backbone", "convnext")
    cli("train", detection, "--run", here, *flags, "--fold", 1)
    cli("merge", detection_run, "--run", here)
    assert np.array_equal(logits(here), logits(detection_run))
    assert "to train" not in cli("train", detection, "--run", here).out

    cli("train", detection, "--run", there, *flags, "--set", "epochs=1")
    refused("merge", there, "--run", here, saying=["epochs = 3, not 1", "--prefix"])
    cli("merge", there, "--run", here, "--prefix", "ann_")
    assert len(synthvote.load(here).engine.members) == 4
    cli("train", detection, "--run", tmp_path / "reseeded", *flags, "--seed", 1, "--fold", 0)
    refused("merge", tmp_path / "reseeded", "--run", here, "--prefix", "bo_", saying=["other folds"])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda rows: rows.assign(id="x/" + rows["id"].str.swapcase(), path=rows["path"].str.replace("/", "\\")), None),
        (lambda rows: rows[rows.columns[::-1]], None),
        (lambda rows: rows[::-1], "the same images in another order"),
        (lambda rows: rows[rows["id"] != "REAL/R (3).png"], "other images (1 only here: REAL/R (3).png)"),
        (lambda rows: rows.assign(label="REAL"), "other labels for 30 images (FAKE/"),
        (lambda rows: rows.assign(generator="sdxl"), "other generators for 60 images"),
        (lambda rows: rows.assign(group=-1), "other groups for 60 images"),
    ],
)
def test_merge_ignores_names_and_says_what_else_differs(cli, refused, detection_run, tmp_path, change, named):
    other = RunFolder(shutil.copytree(detection_run, tmp_path / "other"))
    change(other.folds()).to_csv(other.folds_file, index=False)
    other.save_record(other.record().updated(folds_digest=digest(other.folds_file.read_bytes())))
    merge = "merge", other.path, "--run", detection_run, "--prefix", "ann_"
    if named:
        refused(*merge, saying=[named])
    else:
        assert "ann_vit: 3 folds copied" in cli(*merge).out


def test_a_teammates_predictions_join_by_id(cli, refused, draw, tiny, tmp_path):
    rng, run = np.random.default_rng(0), tmp_path / "run"
    truth = {"train": rng.integers(2, size=90), "test": rng.integers(2, size=30)}
    for split, labels in truth.items():
        ids = [f"{split}{number:03}" for number in range(len(labels))]
        for name in ids:
            draw(tmp_path / split / f"{name}.png", rng.integers(10**6))
        pd.DataFrame({"id": ids, "label": labels}).to_csv(tmp_path / f"{split}.csv", index=False)
        theirs = pd.DataFrame({"ID": ids, "pred": 0.1 + 0.6 * labels + 0.2 * rng.random(len(labels))})
        theirs.sample(frac=1, random_state=0).to_csv(tmp_path / f"ann_{split}.csv", index=False, sep=";")
    cli("train", tmp_path / "train.csv", "--run", run, "--recipe", tiny, "--backbone", "convnext")
    add = "add", "ann", "--run", run, "--test", tmp_path / "ann_test.csv", "--oof"
    refused(*add, tmp_path / "ann_test.csv", saying=["lacks"])
    cli(*add, tmp_path / "ann_train.csv")
    cli("tune", "--run", run)
    score = read(run / "score.json")
    assert score["with_guests"]["score"] > 0.95 > 0.75 > score["final_score"]
    cli("infer", tmp_path / "test.csv", "--run", run, "--output", tmp_path / "out.csv")
    assert json.loads(cli("score", tmp_path / "out.csv", tmp_path / "test.csv").out)["final_score"] > 0.95
    other = "infer", tmp_path / "train", "--run", run, "--output", tmp_path / "other.csv"
    refused(*other, saying=["ann", "--without-guests"])
    cli(*other, "--without-guests")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 99}, "newer synthvote"),
        ({"format": 2}, "train again"),
        ({"format": "3"}, "damaged"),
        ({"recipe": {}}, "damaged"),
        ({"classes": 1}, "damaged"),
    ],
)
def test_a_newer_or_damaged_record_is_named(refused, detection_run, change, cause):
    (detection_run / "run.json").write_text(json.dumps(read(detection_run / "run.json") | change))
    refused("tune", "--run", detection_run, saying=["run.json", cause])
