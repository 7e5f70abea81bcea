"""The serve stage."""

import re
import socket
from pathlib import Path

import uvicorn

from synthvote.console import say
from synthvote.inference.engine import Engine
from synthvote.run_folder import RunFolder
from synthvote.voting.tuned import current_vote
from synthvote.web.app import create_app
from synthvote.web.guard import is_loopback

EXTENSION = Path(__file__).with_name("extension")


def serve(run: RunFolder, host: str, port: int, token: str | None, device: str) -> None:
    if not token and not is_loopback(host):
        raise ValueError(f"--host {host} lets other machines in, so it needs a token: set SYNTHVOTE_TOKEN or --token")
    if token and not re.fullmatch(r"[!-~]{16,}", token):
        raise ValueError("a token needs at least 16 ASCII characters, and no spaces")
    engine = Engine(run, current_vote(run, run.record()), device, shows_progress=False)
    app = create_app(run, engine, token)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise OSError(f"cannot listen on {host}, port {port} ({error.strerror}); choose another --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a kept connection waits 40 ms for each body
    address = f"[{host}]" if ":" in host else host
    say(f"{engine}\nThe browser extension is in {EXTENSION}\nOpen http://{address}:{listener.getsockname()[1]}/")
    with listener:
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
