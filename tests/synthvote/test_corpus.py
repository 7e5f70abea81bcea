import hashlib
import io
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

COMMIT = "c" * 40


def png(image):
    image.save(saved := io.BytesIO(), "PNG")
    return saved.getvalue()


@pytest.fixture
def hub(scene, tmp_path, monkeypatch):
    """A stand-in on the loopback address, with the three routes that the hub's client asks for."""
    repositories = {
        "lab/loose": {
            f"{split}/{n}.png": png(scene(n + 900 * len(split))) for split in ("cats", "test") for n in range(6)
        },
        "lab/shards": {},
        "lab/folders": {f"train/{word}/{n}.png": png(scene(700 + n)) for n, word in enumerate(["real", "fake"] * 3)},
        "lab/described": {f"train/{n}.png": png(scene(800 + n)) for n in range(6)},
    }
    lines = (json.dumps({"file_name": f"{n}.png", "is_real": n % 2 == 0}) for n in range(6))
    repositories["lab/described"]["train/metadata.jsonl"] = "\n".join(lines).encode()
    for shard, split in enumerate(["train"] * 4 + ["test"]):
        columns = {"image": [{"bytes": png(scene(100 + 10 * shard + n))} for n in range(10)], "label": [0, 1] * 5}
        pq.write_table(pa.table(columns), saved := io.BytesIO())
        repositories["lab/shards"][f"data/{split}-{shard}.parquet"] = saved.getvalue()

    class Hub(BaseHTTPRequestHandler):
        fetched, outage_after = [], None

        def do_HEAD(self):
            steps = unquote(urlsplit(self.path).path).removeprefix("/api").split("/")
            files = repositories.get("/".join(steps[2:4]), {})
            tree = [{"type": "file", "path": name, "size": len(files[name]), "oid": "0"} for name in files]
            info = tree if "tree" in steps else {"id": "x", "sha": COMMIT}
            self.body = (
                json.dumps(info).encode() if self.path.startswith("/api") else files.get("/".join(steps[6:]), b"")
            )
            self.send_response(200 if files and self.body and len(Hub.fetched) != Hub.outage_after else 404)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", f'"{hashlib.sha256(self.body).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)
            Hub.fetched += [self.path] * ("/resolve/" in self.path)

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    template = constants.ENDPOINT + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield Hub
    server.shutdown()


@pytest.fixture
def recipe(scene, tmp_path):
    for folder in ("photos", "photos/val"):
        (tmp_path / folder).mkdir()
    for number in range(10):
        scene(number).save(tmp_path / f"photos/{number}.png")
    shutil.copy(tmp_path / "photos/0.png", tmp_path / "photos/again.png")
    scene(1).resize((50, 50)).save(tmp_path / "photos/smaller.jpg")
    scene(50).save(tmp_path / "photos/val/held.png")
    (tmp_path / "photos/broken.png").write_bytes(b"")
    (tmp_path / "corpus.toml").write_text(
        """
        [[sources]]
        path = "photos"
        label = "real"
        [[sources]]
        hub = "lab/shards"
        only = 1
        label = "ai"
        generator = "sdxl"
        quota = 12
        [[sources]]
        hub = "lab/loose"
        label = "ai"
        generator = "flux"
        """
    )
    return tmp_path / "corpus.toml"


def test_a_corpus_keeps_quotas_drops_copies_and_test_splits_and_records_origins(cli, hub, recipe, scene, tmp_path):
    assert "broken.png" in cli("corpus", recipe, "--output", tmp_path / "corpus").out
    table = pd.read_csv(tmp_path / "corpus/labels.csv", na_filter=False)
    counts = table.groupby(["source", "label", "generator"]).size().to_dict()
    assert counts == {("photos", "real", ""): 10, ("lab/shards", "ai", "sdxl"): 12, ("lab/loose", "ai", "flux"): 6}
    assert not table["origin"].str.contains("test|val").any() and sum("parquet" in path for path in hub.fetched) == 3
    first = table[table["origin"] == f"{COMMIT}/cats/0.png"].iloc[0]
    assert (tmp_path / "corpus" / first["path"]).read_bytes() == png(scene(3600))
    assert len(list((tmp_path / "corpus/images").rglob("*.*"))) == 28
    assert "Duplicates: 0 exact and 0 near" in cli("audit", tmp_path / "corpus").out


def test_an_interrupted_corpus_resumes_to_the_same_one(cli, refused, hub, recipe, tmp_path):
    hub.outage_after = 2
    refused("corpus", recipe, "--output", tmp_path / "broken", saying=["lab/shards", "resumes"])
    refused("audit", tmp_path / "broken", saying=["no images"])
    hub.outage_after = None
    shutil.rmtree(tmp_path / "hub")
    cli("corpus", recipe, "--output", tmp_path / "broken")
    assert sum("parquet" in path for path in hub.fetched) == 3
    cli("corpus", recipe, "--output", tmp_path / "whole")
    assert (tmp_path / "broken/labels.csv").read_text() == (tmp_path / "whole/labels.csv").read_text()
    recipe.write_text("seed = 1\n" + recipe.read_text())
    refused("corpus", recipe, "--output", tmp_path / "whole", saying=["another corpus file"])
    cli("corpus", recipe, "--output", tmp_path / "other")
    assert (tmp_path / "other/labels.csv").read_text() != (tmp_path / "whole/labels.csv").read_text()


@pytest.mark.parametrize("name", ["lab/folders", "lab/described"])
def test_a_repository_of_images_is_labelled_by_its_folders_or_its_table(cli, hub, tmp_path, name):
    (tmp_path / "corpus.toml").write_text(f'[[sources]]\nhub = "{name}"\nquota = 4')
    cli("corpus", tmp_path / "corpus.toml", "--output", tmp_path / "corpus")
    table = pd.read_csv(tmp_path / "corpus/labels.csv")
    is_even = table["origin"].str.contains(r"[024]\.png")
    assert len(table) == 4 and (table["label"] == "real").tolist() == is_even.tolist()


def test_a_bad_corpus_file_or_output_is_named(refused, recipe, tmp_path):
    refused("corpus", recipe, "--output", tmp_path / "photos", saying=["holds other files"])
    (tmp_path / "photos/val").rename(tmp_path / "photos/real")
    recipe.write_text('[[sources]]\npath = "photos"\nlabel = "ai"')
    refused("corpus", recipe, "--output", tmp_path / "mixed", saying=["has real beside its ai images"])
    recipe.write_text('[[sources]]\npath = "photos"\nqouta = 1')
    refused("corpus", recipe, "--output", tmp_path / "new", saying=["corpus.toml", "qouta"])
