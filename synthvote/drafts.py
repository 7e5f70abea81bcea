"""Drafts are the hidden `.partial` files and folders of writes in progress. A later command clears a dead one's."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from itertools import chain
from pathlib import Path

import psutil

ANY_DRAFT = ".*.partial"
# A folder of outputs may hold other programs' `.partial` files, so only names of this form count as ours.
OWN_DRAFT = re.compile(r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{12}\.partial")
# Another machine's processes cannot be seen, so its drafts stay until nothing in them has changed for this long.
ABANDONED_AFTER_SECONDS = 24 * 3600


def draft_name() -> str:
    """A new name, which says whose draft it is."""
    return f".{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}.partial"


def clear_drafts(folder: Path, locked: bool = False) -> None:
    """Remove the drafts of dead processes. If the caller has `locked` out all other writers, that is every draft."""
    with contextlib.suppress(OSError):  # the folder may be one that can be written to but not listed
        for draft in list(folder.glob(ANY_DRAFT)):
            with contextlib.suppress(OSError):  # another user's, or another command is clearing it too
                if locked or _is_abandoned(draft):
                    remove(draft)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def _is_abandoned(draft: Path) -> bool:
    owner = OWN_DRAFT.fullmatch(draft.name)
    if not owner:
        return False
    if owner["machine"] == _machine():
        return not _is_running(int(owner["pid"]))
    long_ago = time.time() - ABANDONED_AFTER_SECONDS
    return all(path.lstat().st_mtime < long_ago for path in chain([draft], draft.rglob("*")))


def _is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:  # gone, or another user's
        return psutil.pid_exists(pid)


@functools.cache
def _machine() -> str:
    """Names the processes that this one can see. Containers and cloned machines may share a host name."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):  # only Linux has these
        parts += [str(Path("/proc/self/ns/pid").readlink()), Path("/proc/sys/kernel/random/boot_id").read_text()]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:8]
