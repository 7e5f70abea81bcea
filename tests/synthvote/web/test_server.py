import http.client
import json
import mimetypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
import uvicorn

import synthvote
from synthvote.run_folder import RunFolder
from synthvote.web import guard
from synthvote.web.app import create_app
from synthvote.web.scoring import Scorer, UnreadableUpload

FORM = {"Content-Type": "multipart/form-data; boundary=edge"}
OPENING = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a.png"\r\n\r\n'


def ask(server, path, upload=None, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(server).netloc, timeout=60)
    body = body if upload is None else OPENING + upload + b"\r\n--edge--\r\n"
    connection.request("GET" if body is None else "POST", path, body, FORM | headers)
    response = connection.getresponse()
    content = response.read()
    return response.status, json.loads(content) if "json" in response.headers["Content-Type"] else content.decode()


def test_concurrent_scores_equal_the_commands(cli, server, served_run, detection, tmp_path):
    cli("infer", detection / "test", "--run", served_run, "--output", tmp_path / "out.json", "--explain")
    rows = json.loads((tmp_path / "out.json").read_text())
    uploads = [(detection / "test" / row["image_path"]).read_bytes() for row in rows]
    with ThreadPoolExecutor(17) as pool:
        *answers, broken = pool.map(lambda upload: ask(server, "/api/predict", upload), [*uploads, b"no image"])
    assert [answer["pred"] for _, answer in answers] == pytest.approx([row["pred"] for row in rows], abs=1e-4)
    assert broken == (422, {"detail": "cannot read the image (not an image)"})
    explained = ask(server, "/api/predict?explain=true", uploads[0])[1]
    assert (explained["spread"], explained["members"]["vit"]) == pytest.approx(
        (rows[0]["spread"], rows[0]["member_vit"]), abs=1e-4
    )
    grid = ask(server, "/api/robustness", uploads[0])[1]
    assert len(grid) == 19 and grid[0]["pred"] == pytest.approx(rows[0]["pred"], abs=1e-4)


def test_waiting_uploads_are_scored_as_one_batch(served_run, detection):
    engine, upload = synthvote.load(served_run).engine, next(detection.rglob("*.png")).read_bytes()
    score, sizes, started, go_on = engine.score, [], threading.Event(), threading.Event()
    engine.score = lambda files, *rest, **options: (
        sizes.append(len(files)),
        started.set(),
        go_on.wait(),
        score(files, *rest, **options),
    )[-1]
    scorer = Scorer(engine)
    first = scorer.submit("plain", upload)
    started.wait()
    *others, broken = (scorer.submit("plain", content) for content in [upload] * 5 + [b""])
    go_on.set()
    assert [job.result().pred for job in others] == pytest.approx([first.result().pred] * 5, abs=1e-5)
    assert isinstance(broken.exception(), UnreadableUpload) and sizes == [1, 6]


def test_other_sites_and_host_names_are_refused(server, detection):
    upload = next(detection.rglob("*.png")).read_bytes()
    assert ask(server, "/api/predict", upload, Origin=server)[0] == ask(server, "/", Host="localhost:1")[0] == 200
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert ask(server, "/api/predict", upload, Origin=origin)[0] == 403
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80"):
        assert ask(server, "/report", Host=host)[0] == 403


def test_another_address_needs_a_token(refused, served_run, locked_server, token, attribution):
    refused("serve", "--run", served_run, "--host", "192.0.2.1", saying=["needs a token"])
    refused("serve", "--run", served_run, "--token", "short", saying=["16"])
    upload = (attribution / "Data/Test/61.png").read_bytes()
    assert (
        ask(locked_server, "/api/predict", upload)[0]
        == ask(locked_server, "/api/model", Authorization="Bearer no")[0]
        == 401
    )
    assert ask(locked_server, "/api/predict", upload, Authorization=f"Bearer {token}")[1]["pred"] == 1


def test_too_large_uploads_get_413_and_no_file_422(server):
    assert ask(server, "/api/predict", body=b"", **{"Content-Length": str(guard.MOST_UPLOAD_BYTES + 1)})[0] == 413
    assert ask(server, "/api/predict", body=iter([OPENING, *[bytes(10**6)] * 50]))[0] == 413
    assert {ask(server, "/api/predict", b"P5 %d 9000 255 " % width)[0] for width in (9000, 90_000)} == {413}
    assert ask(server, "/api/predict", body=b"--edge--\r\n")[0] == 422


def test_a_full_queue_gets_503_and_empties_when_clients_leave(server):
    stalled = [http.client.HTTPConnection(urlsplit(server).netloc) for _ in range(guard.MOST_WAITING)]
    for connection in stalled:
        connection.request("POST", "/api/predict", OPENING, FORM | {"Content-Length": "9999"})
    assert any(ask(server, "/api/predict", b"")[0] == 503 for _ in range(20)) and ask(server, "/api/model")[0] == 200
    for connection in stalled:
        connection.close()
    assert any(ask(server, "/api/predict", b"")[0] == 422 for _ in range(200))


def test_a_port_in_use_is_named(refused, server, served_run):
    refused("serve", "--run", served_run, "--port", urlsplit(server).port, saying=["another --port"])


def test_the_apps_files_have_their_types_whatever_the_system_says(served_run):
    wanted = {"/static/app.js": "text/javascript", "/static/app.css": "text/css", "/": "text/html"}
    for suffix in (".js", ".css", ".html"):
        mimetypes.add_type("text/plain", suffix)  # as a Windows registry may
    server = uvicorn.Server(uvicorn.Config(create_app(RunFolder(served_run), synthvote.load(served_run).engine, None)))
    found = {}
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(server.run, [listener])
        try:
            for path in wanted:
                connection = http.client.HTTPConnection(*listener.getsockname(), timeout=60)
                connection.request("GET", path)
                found[path] = connection.getresponse().headers.get_content_type()
                connection.close()
        finally:
            server.should_exit = True
    assert found == wanted
