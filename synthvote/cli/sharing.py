"""The commands that take a vote to other people."""

from pathlib import Path
from typing import Annotated

from typer import Option

from synthvote.cli.options import (
    Device,
    Run,
    run_folder,
)


def export(
    run: Run,
    output: Annotated[Path, Option(metavar="DIR", help="A new folder, or a .zip.")],
    onnx: Annotated[
        bool, Option("--onnx", help="Insist on an ONNX model, and add a copy that works by itself.")
    ] = False,
    fast: Annotated[bool, Option("--fast", help="Add the speed-ups of infer --fast for this kind of device.")] = False,
    max_parameters: Annotated[
        str | None, Option(metavar="N", help="The best model with at most this many over all folds, as in 6M.")
    ] = None,
    max_ms: Annotated[
        str | None, Option(metavar="MS", help="The best model that takes at most this long per image on this machine.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Write a bundle that scores images offline."""
    from synthvote.export.limits import Limits

    limits = Limits.read(max_parameters, max_ms)  # first, since the next import takes seconds
    from synthvote.export.reducing import export_within

    export_within(limits, run_folder(run), output, onnx, fast, device)


def serve(
    run: Run,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but the loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="SYNTHVOTE_TOKEN", metavar="TEXT", help="What clients must send.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Start the web app and its API."""
    from synthvote.web.server import serve

    serve(run_folder(run), host, port, token, device)
