"""The command line. Commands import their stage when called, so that `--help` does not wait for torch."""

import atexit
import ctypes
import gc
import os
import platform
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import synthvote
from synthvote.cli import data, scoring, sharing, training, voting

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"synthvote {synthvote.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
    plugin: Annotated[
        list[Path] | None,
        Option(exists=True, dir_okay=False, metavar="FILE", help="Python that adds degradations or metrics."),
    ] = None,
) -> None:
    """Is this image real, and if not, which generator made it? From labelled images to a submission."""
    for file in plugin or []:
        runpy.run_path(str(file))


# In the order in which `--help` lists them.
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "run": training.run_all,
    "train": training.train,
    "tune": voting.tune,
    "infer": scoring.infer,
    "evaluate": scoring.evaluate,
    "score": scoring.score,
    "calibrate": scoring.calibrate,
    "rescore": scoring.rescore,
    "report": voting.report,
    "compare": voting.compare,
    "audit": data.audit,
    "match": data.match,
    "reserve": data.reserve,
    "corpus": data.corpus,
    "merge": training.merge,
    "add": voting.add,
    "export": sharing.export,
    "serve": sharing.serve,
}
for _name, _command in COMMANDS.items():
    app.command(_name)(_command)


def main(command: str | None = None) -> None:
    """The whole program or, for the scripts in the repository's root, one command of it."""
    # The hub's client would log each retry of a download that we report in one line.
    os.environ.setdefault("HF_HUB_VERBOSITY", "critical")
    if not sys.stderr.isatty():
        os.environ.setdefault("TQDM_MININTERVAL", "10")  # a log keeps every redraw of a progress bar
    _reuse_freed_memory()
    gc.set_threshold(100_000)  # importing torch and reading a large table make millions of objects, and little garbage
    atexit.register(gc.freeze)  # or Python would take a second to collect them as it exits
    program = typer.main.get_command(app)
    try:
        (program.commands[command] if command else program)()  # type: ignore[attr-defined]
    except SystemExit as stop:
        if not stop.code and (cluster := sys.modules.get("synthvote.cluster")):
            cluster.leave()
        raise
    except (OSError, ValueError) as error:
        for failure in getattr(error, "failures", []):  # the message names only the first few
            typer.echo(f"unreadable: {failure}", err=True)
        _fail(f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error))
    except MemoryError:
        _fail("the memory ran out; try --set cache_memory=0, or a lower batch_size")
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        _fail("the GPU ran out of memory; try --set checkpointing=true, or a lower batch_size with accumulate")


def _fail(message: str) -> None:
    typer.echo(f"error: {' '.join(message.splitlines())}", err=True)
    sys.exit(1)


def _reuse_freed_memory() -> None:
    """glibc returns each large tensor to the system, and faulting it in again costs a CPU run up to a third."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for setting in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(setting, 2**30)
