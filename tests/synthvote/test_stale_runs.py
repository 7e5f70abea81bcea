"""Only commands that tune may change a run's vote, under its lock, and they say so."""

import errno
import json
import shutil
from pathlib import Path

import pytest
from filelock import Timeout

import synthvote
from synthvote.run_folder import RunFolder
from synthvote.voting import tuned


def read(file):
    return json.loads(file.read_text())


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


@pytest.fixture
def stale_run(cli, detection_run):
    """Tuned and reported for robust AUC, and then set to F1."""
    cli("report", "--run", detection_run)
    record = read(detection_run / "run.json")
    record["recipe"]["metric"] = "f1"
    (detection_run / "run.json").write_text(json.dumps(record))
    return detection_run


@pytest.fixture
def tunings(monkeypatch):
    """Gains an entry whenever a vote is tuned."""
    calls, tune_vote = [], tuned.tune_vote
    monkeypatch.setattr(tuned, "tune_vote", lambda *arguments: calls.append(1) or tune_vote(*arguments))
    return calls


def forbid_writing(monkeypatch, run, locks_too):
    """File modes do not bind root, so the calls themselves fail."""
    make_folder = Path.mkdir

    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    def mkdir(path, *arguments, **options):
        if path.is_relative_to(run) and (locks_too or path.name != "cache"):
            refuse(path)
        make_folder(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", mkdir)  # every write first makes sure of its folder
    if locks_too:
        monkeypatch.setattr(RunFolder, "lock", lambda folder, name: refuse(folder.path))


@pytest.mark.parametrize("command", ["load", "serve", "export", "compare", "rescore"])
def test_a_command_that_only_scores_tunes_once_in_memory_and_says_so(
    cli, capsys, stale_run, tunings, tmp_path, monkeypatch, command
):
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    (saved := tmp_path / "saved.csv").write_text("id,pred\na,0.2\nb,0.9\n")
    arguments = {
        "serve": ["--run", stale_run, "--port", 0],
        "export": ["--run", stale_run, "--output", tmp_path / "bundle", "--fast"],
        "compare": [stale_run, stale_run],
        "rescore": [saved, "--run", stale_run, "--threshold", "best", "--output", tmp_path / "out.csv"],
    }
    before = contents(stale_run)
    if command == "load":
        assert synthvote.load(stale_run, fast=True).engine.tuned.vote.metric == "f1"
    printed = capsys.readouterr().out if command == "load" else cli(command, *arguments[command]).out
    assert printed.count("in memory only") == len(tunings) == 1
    assert contents(stale_run) == before
    if command == "export":
        assert read(tmp_path / "bundle/score.json")["metric"] == "f1"


def test_loading_a_tuned_run_says_nothing_and_keeps_its_speedups_elsewhere(cli, capsys, detection_run):
    cli("tune", "--run", detection_run)
    before = contents(detection_run)
    first = synthvote.load(detection_run, fast=True).fast
    capsys.readouterr()
    assert synthvote.load(detection_run, fast=True).fast == first and not capsys.readouterr().out
    assert contents(detection_run) == before


@pytest.mark.parametrize("command", ["infer", "report", "tune"])
def test_a_saved_vote_is_written_under_the_lock_with_its_report(
    cli, detection, stale_run, tunings, tmp_path, monkeypatch, command
):
    save_vote = tuned.save_vote

    def save_if_locked(run, vote):
        with pytest.raises(Timeout):
            run.lock("plan").acquire(blocking=False)
        save_vote(run, vote)

    monkeypatch.setattr(tuned, "save_vote", save_if_locked)
    arguments = [detection / "test", "--output", tmp_path / "out.json"] if command == "infer" else []
    printed = cli(command, *arguments, "--run", stale_run).out
    assert len(tunings) == 1 and (command == "tune" or "was tuned, and saved" in printed)
    assert read(stale_run / "score.json")["metric"] == read(stale_run / "ensemble.json")["metric"] == "f1"
    assert "<b>f1</b>" in (stale_run / "report.html").read_text()
    assert "was tuned" not in cli("report", "--run", stale_run).out


@pytest.mark.parametrize("locks_too", [True, False])
def test_a_read_only_stale_run_is_scored_in_memory(cli, detection, stale_run, tmp_path, monkeypatch, locks_too):
    writable = shutil.copytree(stale_run, tmp_path / "writable")
    cli("infer", detection / "test", "--run", writable, "--output", tmp_path / "wanted.json")
    before = contents(stale_run)
    forbid_writing(monkeypatch, stale_run, locks_too)
    printed = cli("infer", detection / "test", "--run", stale_run, "--output", tmp_path / "found.json").out
    assert "in memory only" in printed and read(tmp_path / "found.json") == read(tmp_path / "wanted.json")
    printed = cli("evaluate", detection, "--run", stale_run, "--condition", "jpeg_50", "--output", tmp_path / "e").out
    assert "in memory only" in printed
    assert "<b>f1</b>" in synthvote.Run(stale_run).report().file.read_text()
    assert contents(stale_run) == before


def test_a_read_only_tuned_run_is_reported_elsewhere(cli, detection_run, monkeypatch):
    cli("tune", "--run", detection_run)
    forbid_writing(monkeypatch, detection_run, locks_too=True)
    page = synthvote.Run(detection_run).report().file
    assert "<b>robust_auc</b>" in page.read_text() and not page.is_relative_to(detection_run)


@pytest.mark.parametrize("cause", ["damaged logits", "full disk"])
def test_a_failing_tune_leaves_the_runs_settings(cli, refused, detection_run, monkeypatch, cause):
    cli("tune", "--run", detection_run)
    before = (detection_run / "run.json").read_bytes()

    def fill_disk(*arguments, **arrays):
        raise OSError("cannot write: No space left on device")

    if cause == "full disk":
        monkeypatch.setattr("synthvote.voting.validation.write_arrays", fill_disk)
    else:
        (detection_run / "members/vit/fold1/oof.npz").write_bytes(b"damaged")
    refused("tune", "--run", detection_run, "--metric", "f1", saying=["space" if cause == "full disk" else "oof.npz"])
    assert (detection_run / "run.json").read_bytes() == before
    if cause == "full disk":
        assert synthvote.load(detection_run).engine.tuned.vote.metric == "robust_auc"


def test_a_lost_fold_is_named_and_only_tune_drops_its_member(cli, refused, detection, detection_run, tmp_path):
    cli("tune", "--run", detection_run)
    shutil.rmtree(detection_run / "members/vit/fold1")
    infer = "infer", detection / "test", "--run", detection_run, "--output", tmp_path / "out.json"
    export = "export", "--run", detection_run, "--output", tmp_path / "bundle"
    for command in (infer, export, ("compare", detection_run, detection_run)):
        refused(*command, saying=["vit/fold1", "synthvote tune"])
    cli("tune", "--run", detection_run)
    cli(*export)
    assert read(tmp_path / "bundle/ensemble.json")["members"] == ["efficientnet", "convnext"]


def test_a_report_that_cannot_be_written_does_not_stop_tuning(cli, detection_run):
    cli("report", "--run", detection_run)
    (detection_run / "audit.json").unlink()
    assert "still shows the earlier vote" in cli("tune", "--run", detection_run, "--metric", "f1").out
    assert {json.loads((detection_run / name).read_text())["metric"] for name in ("score.json", "ensemble.json")} == {
        "f1"
    }
