"""What a killed command leaves is cleared by a later one, and what a live one is writing never is."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from synthvote.files import clear_cache_drafts, write_text

WRITER = """
import contextlib, pathlib, sys
from synthvote.files import staged
with contextlib.ExitStack() as writes:
    for target in sys.argv[1:]:
        writes.enter_context(staged(pathlib.Path(target))).write_text("half")
    print("writing", flush=True)
    sys.stdin.read()
"""


@contextmanager
def writing(*targets):
    """Another process, in the middle of writing these files. It is killed at the end."""
    command = [sys.executable, "-c", WRITER, *map(str, targets)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as writer:
        try:
            assert writer.stdout.readline().strip() == b"writing"
            yield
        finally:
            writer.kill()


def drafts(folder):
    return set(folder.rglob("*.partial"))


def test_later_commands_clear_a_dead_ones_drafts_and_leave_a_live_ones(
    cli, detection, detection_run, tmp_path, monkeypatch
):
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path / "home"))
    in_run = ["score.json", "report/a.csv", "members/vit/fold9", "cache/progress.vit/a/b", "cache/scores.a/b"]
    targets = [tmp_path / "out/a.json", tmp_path / "home/cache/scans/a", *(detection_run / name for name in in_run)]

    def later_commands():
        cli("train", detection, "--run", detection_run)
        cli("infer", detection / "test", "--run", detection_run, "--output", tmp_path / "out/b.json", "--force")

    with writing(*targets):
        later_commands()
        assert len(drafts(tmp_path)) == len(targets)
    later_commands()
    assert not drafts(tmp_path)


def test_half_an_unpacked_archive_goes_once_nobody_holds_its_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("SYNTHVOTE_HOME", str(tmp_path))
    (draft := tmp_path / "cache/0123/.images.zip.partial").mkdir(parents=True)
    with FileLock(draft.with_name(".lock")):
        clear_cache_drafts()
        assert draft.exists()
    draft.with_name(".lock").touch()  # as a killed process leaves it
    clear_cache_drafts()
    assert not draft.exists()


def test_another_machines_draft_goes_after_a_day_without_change_and_another_programs_never(tmp_path):
    idle, busy = tmp_path / ".00000000-1-0123456789ab.partial", tmp_path / ".00000000-2-0123456789ab.partial"
    ownerless, foreign = tmp_path / ".0123456789ab.partial", tmp_path / ".video.mp4.partial"
    for folder in (idle, busy, ownerless, foreign):
        folder.mkdir()
        (folder / "part").touch()
    write_text(tmp_path / "out.json", "[]")
    assert drafts(tmp_path) == {idle, busy, ownerless, foreign}
    for path in set(tmp_path.rglob("*")) - {busy / "part"}:
        os.utime(path, (time.time() - 2 * 24 * 3600,) * 2)
    write_text(tmp_path / "out.json", "[]")
    assert drafts(tmp_path) == {busy, foreign}


def test_a_fold_clears_its_members_drafts_from_any_machine(cli, detection, detection_run):
    shutil.move(detection_run / "members/vit/fold1", detection_run / "members/vit/.00000000-1-0123456789ab.partial")
    cli("train", detection, "--run", detection_run)
    assert not drafts(detection_run)
