import contextlib
import shutil
import subprocess
import sys

import pytest


@contextlib.contextmanager
def _serving(run, *flags):
    command = [sys.executable, "-m", "synthvote", "serve", "--run", str(run), "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line for line in server.stdout if line.startswith("Open ")).split()[1].rstrip("/")
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def served_run(_detection_run, tmp_path_factory):
    return shutil.copytree(_detection_run, tmp_path_factory.mktemp("served") / "run")


@pytest.fixture(scope="session")
def server(served_run):
    with _serving(served_run) as address:
        yield address


@pytest.fixture(scope="session")
def token():
    return "a-token;of+16=letters"


@pytest.fixture(scope="session")
def locked_server(_attribution_run, token, tmp_path_factory):
    """A bundle of the attribution run, behind a token."""
    import synthvote

    folder = tmp_path_factory.mktemp("locked")
    bundle = synthvote.Run(shutil.copytree(_attribution_run, folder / "run")).export(folder / "bundle")
    with _serving(bundle, "--token", token) as address:
        yield address


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Chromium, with the extension loaded."""
    from playwright.sync_api import sync_playwright

    from synthvote.web.server import EXTENSION

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    flags = ["--headless=new", f"--disable-extensions-except={EXTENSION}", f"--load-extension={EXTENSION}"]
    with sync_playwright() as playwright:
        profile = tmp_path_factory.mktemp("profile")
        with playwright.chromium.launch_persistent_context(
            profile, executable_path=chromium, headless=False, args=flags
        ) as context:
            yield context
