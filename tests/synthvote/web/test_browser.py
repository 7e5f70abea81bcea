"""The pages and the extension, in Chromium."""

import functools
import json
import shutil
import socket
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from playwright.sync_api import expect

import synthvote

expect.set_options(timeout=30_000)
FITS = "document.documentElement.scrollWidth <= innerWidth"
GIVE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], kind + ".png"));
    const event = kind === "paste" ? new ClipboardEvent(kind, {clipboardData: data, bubbles: true})
        : new DragEvent(kind, {dataTransfer: data, bubbles: true});
    document.querySelector("#one").dispatchEvent(event);
}"""


@pytest.fixture
def page(browser):
    """A phone's. It must raise no error and ask nothing of any other machine."""
    page, faults = browser.new_page(), []
    page.set_viewport_size({"width": 360, "height": 700})
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("http://127.0.0.", "http://localhost", "data:", "blob:", "chrome-"))
            or faults.append(request)
        ),
    )
    yield page
    page.close()
    assert not faults


def test_one_image_by_keyboard_paste_and_drop(page, server, detection):
    page.goto(server)
    expect(page.locator("#card")).to_contain_text("Trained on 60 images")
    expect(page.locator("#report")).to_be_visible()
    with page.expect_file_chooser() as chooser:
        for key in ["Tab"] * 6 + ["Enter"]:
            page.keyboard.press(key)
    chooser.value.set_files(detection / "test/FAKE/F (0).png")
    expect(page.locator("#verdict")).to_contain_text("AI-generated")
    expect(page.locator("#members")).to_contain_text("convnext")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#grid figure")).to_have_count(19)
    assert page.evaluate(FITS)
    page.evaluate(GIVE, ["paste", list((detection / "test/REAL/R (0).png").read_bytes())])
    expect(page.locator("#verdict")).to_contain_text("a real image")
    page.evaluate(GIVE, ["drop", [1, 2, 3]])
    expect(page.locator("#one-status")).to_have_text("drop.png: cannot read the image (not an image)")
    expect(page.locator("#result")).to_be_hidden()
    with page.expect_popup() as opened:
        page.click("#report")
    expect(opened.value.locator(".score")).to_have_css("font-weight", "650")
    opened.value.close()


def test_a_batch_sorts_downloads_and_keeps_names_as_text(page, server, served_run, detection, tmp_path):
    files = sorted((detection / "test").rglob("*.png"))
    files[0] = shutil.copy(files[0], tmp_path / "=<b>bold.png")
    (tmp_path / "broken.png").write_bytes(b"x")
    page.goto(server)
    page.set_input_files("#batch-files", [*files, tmp_path / "broken.png"])
    expect(page.locator("#batch-status")).to_have_text("17 of 17; 1 could not be scored")
    expect(page.locator("#rows")).to_contain_text("=<b>bold.png")
    page.click("#score-title", click_count=2)
    saved = {}
    for kind in ("json", "csv"):
        with page.expect_download() as download:
            page.click(f"#save-{kind}")
        saved[kind] = download.value.path()
    *scored, broken = json.loads(saved["json"].read_text())
    wanted = synthvote.load(served_run).predict(files)["pred"].sort_values(ascending=False)
    assert [row["pred"] for row in scored] == pytest.approx(wanted.tolist(), abs=1e-4) and "pred" not in broken
    assert "'=<b>bold.png" in pd.read_csv(saved["csv"])["image_path"].tolist() and page.evaluate(FITS)


@pytest.mark.parametrize(("path", "text"), [("/report", "What to do next"), ("/docs", "The queue is full")])
def test_the_report_and_the_api_docs_fit_a_phone(page, server, path, text):
    page.goto(server + path)
    expect(page.locator("body")).to_contain_text(text)
    assert page.evaluate(FITS)


def test_a_bundle_behind_a_token_ranks_the_generators(page, locked_server, token, attribution):
    page.goto(locked_server)
    page.fill("#token", token)
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in")).to_be_hidden()
    page.set_input_files("#one-file", attribution / "Data/Test/61.png")
    expect(page.locator("#verdict")).to_contain_text("made by =Green $x^$")
    expect(page.locator("#classes > span").first).to_have_text("=Green $x^$")
    expect(page.locator("#report")).to_be_hidden()


@pytest.fixture
def site(detection, draw, tmp_path):
    """A page whose main image is AI, beside a smaller real one."""
    draw(tmp_path / "main.png", 0, tint=2, size=64), draw(tmp_path / "small.png", 1, tint=0, size=64)
    (tmp_path / "index.html").write_text('<img src="small.png" width="40"><img src="main.png" width="300">')
    (tmp_path / "empty.html").write_text("<p>words")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{pages.server_port}"
        pages.shutdown()


def test_the_extension_scores_on_the_page_and_says_what_is_wrong(browser, page, server, locked_server, site):
    worker = (browser.service_workers or [browser.wait_for_event("serviceworker")])[0]

    def use(address):
        page.goto(worker.url.replace("background.js", "options.html"))
        expect(page.locator("[name=server]")).not_to_be_empty()
        page.fill("[name=server]", address)
        page.click("button")
        expect(page.locator("#status")).to_have_text("Saved.")

    def click(name, image=None):
        """No tool can reach the browser's own menus, so their event is sent."""
        page.goto(f"{site}/{name}")
        worker.evaluate(
            """async ([url, srcUrl]) => {
                const [tab] = await chrome.tabs.query({url});
                srcUrl ? chrome.contextMenus.onClicked.dispatch({srcUrl}, tab) : chrome.action.onClicked.dispatch(tab);
            }""",
            [page.url, image],
        )
        return expect(page.get_by_role("status"))

    use(server)
    click("index.html").to_contain_text("AI-generated")
    click("index.html", f"{site}/small.png").to_contain_text("a real image")
    click("empty.html").to_contain_text("shows no image")
    click("index.html", f"{site}/small.png".replace("127.0.0.1", "localhost")).to_contain_text("Allow reading images")
    use(locked_server)
    click("index.html").to_contain_text("needs its token")
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        use(f"http://127.0.0.1:{closed.getsockname()[1]}")
        click("index.html").to_contain_text("is off")
