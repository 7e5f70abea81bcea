"""A missing or damaged file is named, and the advice that comes with its name works."""

import errno
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from synthvote.run_folder import RunFolder
from synthvote.tensor_files import read_tensors, write_tensors
from synthvote.training import member

FORMAT_3 = Path(__file__).parent / "formats/3"
TRUNK, MODEL = "members/convnext/trunk.safetensors", "members/vit/fold1/model.safetensors"


def zero(file):
    """Up to 16 kB in the middle. The size stays."""
    content = bytearray(file.read_bytes())
    start, count = len(content) // 2, min(16384, len(content) // 4)
    content[start : start + count] = bytes(count)
    file.write_bytes(content)


def follow(cli, advice, data):
    """To the letter. Returns what the command printed."""
    if folder := re.search(r"delete (/.*) and run", advice):
        shutil.rmtree(folder[1])
    command = shlex.split(re.search(r"`synthvote (.*)`", advice)[1])
    return cli(*(data if word == "DATA" else word for word in command)).out


def trained(printed):
    return re.findall(r"(\w+ fold \d): accuracy", printed)


def weights(run):
    return {file.relative_to(run): file.read_bytes() for file in run.rglob("*.safetensors")}


@pytest.mark.parametrize("harm", [zero, Path.unlink])
@pytest.mark.parametrize("name", [TRUNK, MODEL])
def test_every_command_that_needs_the_weights_names_them(cli, refused, detection, detection_run, tmp_path, name, harm):
    sound = shutil.copytree(detection_run, tmp_path / "sound")
    harm(file := detection_run / name)
    for command in [
        ("infer", detection / "test", "--run", detection_run, "--output", tmp_path / "out.json"),
        ("evaluate", detection / "test", "--run", detection_run),
        ("merge", detection_run, "--run", sound, "--prefix", "ann_"),
        ("export", "--run", detection_run, "--output", tmp_path / "bundle"),
    ]:
        refused(*command, saying=[f"{file} is {'damaged' if harm is zero else 'missing'}"])
    assert not (tmp_path / "bundle").exists() and not list(sound.glob("members/ann_*"))


@pytest.mark.parametrize("harm", [zero, Path.unlink])
@pytest.mark.parametrize(
    ("name", "again"),
    [
        (TRUNK, []),
        ("members/vit/trunk.safetensors", []),
        (MODEL, ["vit fold 1"]),
        ("members/convnext/fold2/oof.npz", ["convnext fold 2"]),
        ("members/convnext/fold0/history.json", ["convnext fold 0"]),
    ],
)
def test_the_advice_brings_back_the_same_run_and_trains_no_more_than_it_must(
    cli, detection, detection_run, tmp_path, name, again, harm
):
    run = detection_run.rename(tmp_path / "my run")
    before = weights(run)
    harm(run / name)
    infer = "infer", detection / "test", "--run", run, "--output", tmp_path / "out.json"
    printed = follow(cli, cli(*infer, status=1).err, detection)
    assert name in printed and "already trained" not in printed and trained(printed) == again
    assert weights(run) == before
    cli(*infer)


def test_run_mends_everything_at_once(cli, detection, detection_run):
    before = weights(detection_run)
    zero(detection_run / TRUNK)
    (detection_run / "members/convnext/fold0/model.safetensors").unlink()
    (detection_run / MODEL).unlink()
    printed = cli("run", detection, "--run", detection_run, "--test", detection / "test").out
    assert trained(printed) == ["convnext fold 0", "vit fold 1"] and printed.count("already trained") == 1
    assert weights(detection_run) == before


@pytest.mark.parametrize("harm", [zero, Path.unlink])
@pytest.mark.parametrize("fold", [0, 1])
def test_second_folds_are_trained_again(cli, tmp_path, fold, harm):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    harm(run / f"members/frozen/fold{fold}/second.npz")
    printed = cli("train", FORMAT_3 / "images", "--run", run).out
    assert "second.npz" in printed and trained(printed) == [f"frozen fold {fold}"]
    assert len(RunFolder(run).out_of_fold("frozen", fold, "unseen")["logits"])


def test_a_trunk_from_elsewhere_is_noticed_and_the_right_one_made_again(cli, detection, detection_run, tmp_path):
    before = weights(detection_run)
    tensors = read_tensors(detection_run / TRUNK).tensors
    write_tensors(detection_run / TRUNK, {name: tensor + 1 for name, tensor in tensors.items()})
    advice = cli("infer", detection / "test", "--run", detection_run, "--output", tmp_path / "o.json", status=1).err
    assert TRUNK in advice and not trained(follow(cli, advice, detection))
    assert weights(detection_run) == before


def test_folds_are_never_put_on_a_trunk_that_has_changed_since(cli, detection, detection_run, monkeypatch):
    settle = member.settle_trunk

    def with_newer_weights(run, trainer):
        next(trainer.trunk.parameters()).data += 1
        return settle(run, trainer)

    monkeypatch.setattr(member, "settle_trunk", with_newer_weights)
    (detection_run / TRUNK).unlink()
    before = weights(detection_run)
    advice = cli("train", detection, "--run", detection_run, status=1).err
    assert TRUNK in advice and weights(detection_run) == before
    assert trained(follow(cli, advice, detection)) == [f"convnext fold {fold}" for fold in range(3)]


def test_the_advice_for_a_lost_trunk_without_a_digest_works(cli, tmp_path):
    run = shutil.copytree(FORMAT_3 / "run", tmp_path / "run")
    (run / "members/tuned/trunk.safetensors").unlink()
    infer = "infer", FORMAT_3 / "images", "--run", run, "--output", tmp_path / "out.json"
    assert trained(follow(cli, cli(*infer, status=1).err, FORMAT_3 / "images")) == ["tuned fold 0", "tuned fold 1"]
    cli(*infer)


def test_merge_replaces_a_damaged_fold_and_names_a_damaged_trunk(cli, refused, detection_run, tmp_path):
    sound = shutil.copytree(detection_run, tmp_path / "sound")
    zero(detection_run / MODEL)
    assert "vit: 1 folds copied" in cli("merge", sound, "--run", detection_run).out
    assert weights(detection_run) == weights(sound)
    zero(detection_run / TRUNK)
    refused("merge", sound, "--run", detection_run, saying=[detection_run / TRUNK, "damaged"])


def test_a_damaged_bundle_is_not_told_to_train(cli, refused, detection, detection_run, tmp_path):
    cli("export", "--run", detection_run, "--output", bundle := tmp_path / "bundle")
    zero(bundle / TRUNK)
    infer = "infer", detection / "test", "--run", bundle, "--output", tmp_path / "out.json"
    refused(*infer, saying=[bundle / TRUNK, "export the bundle again"])


def test_a_damaged_audit_costs_no_training(cli, detection, detection_run):
    zero(detection_run / "audit.json")
    assert not trained(follow(cli, cli("report", "--run", detection_run, status=1).err, detection))
    cli("report", "--run", detection_run)


def test_a_file_that_cannot_be_read_just_now_is_not_replaced(refused, detection, detection_run, monkeypatch):
    before, opened = weights(detection_run), Path.open

    def disconnected(file, *arguments, **options):
        if file == detection_run / MODEL:
            raise OSError(errno.ENOTCONN, "Transport endpoint is not connected")
        return opened(file, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", disconnected)
        refused("train", detection, "--run", detection_run, saying=["cannot read", MODEL])
    assert weights(detection_run) == before


def test_no_changed_byte_of_a_tensor_file_changes_what_is_read(tmp_path):
    tensors = {"half": torch.ones(2, 3, dtype=torch.bfloat16), "count": torch.tensor(7), "none": torch.ones(0)}
    write_tensors(file := tmp_path / "weights.safetensors", tensors, {"epoch": 3})
    content, unnoticed = file.read_bytes(), []
    for place in range(len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        try:
            found = read_tensors(file).tensors
        except OSError as error:
            assert f"{file} is damaged" in str(error)
        else:
            unnoticed.append(all(torch.equal(found[name], tensors[name]) for name in tensors))
            del found  # Windows cannot write a mapped file
    # A change to the digest's own key makes it a file without a digest, whose tensors are as they were.
    assert all(unnoticed) and len(unnoticed) <= len("__metadata__" + "facts" + "digest")


def test_no_changed_byte_of_saved_logits_changes_what_is_read(tmp_path):
    run, arrays = RunFolder(tmp_path), {"row": np.arange(3), "condition": np.array(["a"] * 3), "logits": np.eye(3)}
    (file := run.logits_file("vit", 0)).parent.mkdir(parents=True)
    np.savez(file, **arrays)
    content = file.read_bytes()
    for place in range(len(content)):
        file.write_bytes(content[:place] + bytes([content[place] ^ 8]) + content[place + 1 :])
        try:
            found = run.out_of_fold("vit", 0)
        except OSError as error:
            assert f"{file} is damaged" in str(error)
        else:
            assert all(np.array_equal(found[name], arrays[name]) for name in arrays)
