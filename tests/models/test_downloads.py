"""Downloads, against a server on the loopback address, and the cache."""

import hashlib
import http.server
import json
import os
import socket
import threading
import time
from pathlib import Path

import huggingface_hub.constants
import huggingface_hub.file_download
import pytest
import torch
from conftest import SAMPLES, list_files

from cnncli import CnnError
from cnncli.core import cache
from cnncli.models.model import Download, Hub
from cnncli.models.sources import checkpoints
from cnncli.models.sources.lookup import refresh_model

CONTENT = bytes(range(256)) * 400
SHA256 = hashlib.sha256(CONTENT).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    extra_headers = ()
    commit = "a" * 40

    def do_HEAD(self):
        """Select the failure mode by the first path component, which for the Hub is the model's owner."""
        self.server.requests.append(self.path)
        self.kind = self.path.split("/")[1]
        self.send_response(404 if self.kind == "missing" else 200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.send_header("X-Repo-Commit", self.commit)
        self.send_header("ETag", f'"{SHA256}"')
        for header in dict(self.extra_headers).items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT[:1000])
        time.sleep({"slow": 0.3, "stalled": 1.5}.get(self.kind, 0))
        rest = {"truncated": b"", "stalled": b"", "altered": CONTENT[:999:-1]}
        self.wfile.write(rest.get(self.kind, CONTENT[1000:]))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(checkpoints.hub, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        url = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def create_download(server, name):
    return Download(f"http://127.0.0.1:{server.server_port}/{name}", SHA256, len(CONTENT))


@pytest.mark.parametrize("name", ["good", "slow"])
def test_downloads_once(server, name):
    for _ in range(2):
        assert checkpoints.fetch(create_download(server, name)).read_bytes() == CONTENT
    assert server.requests == [f"/{name}"]


def test_hash_in_file_name_is_verified(server):
    url = f"http://127.0.0.1:{server.server_port}/{{}}/net-{SHA256[:8]}.pth"
    with pytest.raises(CnnError, match="corrupt"):
        checkpoints.fetch(Download(url.format("altered")))
    for _ in range(2):
        assert checkpoints.fetch(Download(url.format("good"))).read_bytes() == CONTENT
    assert len(server.requests) == 2


@pytest.mark.parametrize("kind", ["url", "hub"])
def test_modified_cache_file_is_reported_and_kept(server, kind):
    source = create_download(server, "good") if kind == "url" else Hub("good/model", "a" * 40, SHA256)
    path = checkpoints.fetch(source)
    path.write_bytes(CONTENT[::-1])
    with pytest.raises(CnnError, match="damaged or modified"):
        checkpoints.fetch(source)
    assert path.read_bytes() == CONTENT[::-1]
    checkpoints.remove(source)
    assert checkpoints.fetch(source).read_bytes() == CONTENT


def test_pytorch_checkpoint_in_the_pinned_snapshot_is_used_and_kept(server):
    path = Path(huggingface_hub.hf_hub_download("good/model", "pytorch_model.bin", revision="a" * 40))
    server.requests.clear()
    assert checkpoints.fetch(Hub("good/model", "a" * 40, "0" * 64)) == path
    assert (path.read_bytes(), server.requests) == (CONTENT, [])


def test_failed_checksum_does_not_delete_a_blob_of_another_snapshot(server):
    path = Path(huggingface_hub.hf_hub_download("good/model", "other.safetensors", revision="a" * 40))
    with pytest.raises(CnnError, match="corrupt"):
        checkpoints.fetch(Hub("good/model", "a" * 40, "0" * 64))
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("truncated", "truncated or corrupt"),
        ("altered", "corrupt, and"),
        ("missing", "404"),
        ("stalled", "timed out"),
    ],
)
def test_failed_download_is_deleted(server, tmp_path, name, cause):
    with pytest.raises(CnnError, match=cause):
        checkpoints.fetch(create_download(server, name))
    assert list_files(tmp_path) == []


def test_downloads_use_torch_hub_directory(server):
    assert checkpoints.fetch(create_download(server, "good")).parent == Path(
        torch.hub.get_dir(), "checkpoints"
    )


@pytest.mark.parametrize("pins", [(), ("a" * 40, SHA256)])
@pytest.mark.parametrize("owner", ["good", "slow"])
def test_hub_downloads_once(server, owner, pins):
    source = Hub(f"{owner}/model", *pins)
    assert checkpoints.find_cached(source) is None
    assert checkpoints.fetch(source).read_bytes() == CONTENT
    server.requests.clear()
    assert checkpoints.fetch(source) == checkpoints.find_cached(source)
    assert server.requests == []
    checkpoints.remove(source)
    assert checkpoints.find_cached(source) is None


def test_refresh_follows_the_owners_latest_revision(server, monkeypatch):
    source = Hub("good/model")
    checkpoints.hub.find(source, "config.json")
    assert checkpoints.hub.fetch_weights(source).parent.name == "a" * 40
    monkeypatch.setattr(Handler, "commit", "b" * 40)
    assert checkpoints.hub.fetch_weights(source).parent.name == "a" * 40  # a run makes no request
    refresh_model("hf:good/model")
    assert checkpoints.hub.fetch_weights(source).parent.name == "b" * 40


def test_a_timeout_of_years_does_not_stop_a_download(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert checkpoints.fetch(Hub("good/model")).read_bytes() == CONTENT


@pytest.mark.parametrize("pins", [(), ("a" * 40, SHA256)])
@pytest.mark.parametrize("owner", ["altered", "truncated", "missing"])
@pytest.mark.sampled(6)
def test_failed_hub_download_is_deleted(server, tmp_path, owner, pins):
    with pytest.raises(CnnError, match=f"cannot download model.safetensors of {owner}/model"):
        checkpoints.fetch(Hub(f"{owner}/model", *pins))
    assert not any(tmp_path.glob("*/blobs/*"))


@pytest.fixture
def xet(server, monkeypatch):
    """Enable Xet, the Hub's default storage, which deduplicates files. Only the transfer is mocked."""

    def transfer(*, incomplete_path, **_):
        incomplete_path.write_bytes(CONTENT)

    monkeypatch.setattr(
        Handler, "extra_headers", {"X-Xet-Hash": "ab" * 32, "X-Xet-Refresh-Route": "http://127.0.0.1/"}
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(huggingface_hub.file_download, "xet_get", transfer)


def test_models_with_shared_blobs_are_removed_independently(server, xet):
    one, other = Hub("good/one"), Hub("good/other")
    assert checkpoints.fetch(one).read_bytes() == checkpoints.fetch(other).read_bytes() == CONTENT
    server.requests.clear()
    checkpoints.fetch(one)
    checkpoints.remove(one)
    assert checkpoints.find_cached(one) is None
    assert checkpoints.fetch(other).read_bytes() == CONTENT
    assert server.requests == []


def test_download_is_verified_without_symlinks(server, monkeypatch):
    monkeypatch.setattr(huggingface_hub.file_download, "are_symlinks_supported", lambda *_, **__: False)
    assert not checkpoints.fetch(Hub("good/model")).is_symlink()
    with pytest.raises(CnnError, match="corrupt, and"):
        checkpoints.fetch(Hub("altered/model"))


def test_offline_makes_no_request(server, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for source in (create_download(server, "good"), Hub("good/model")):
        with pytest.raises(CnnError, match="HF_HUB_OFFLINE"):
            checkpoints.fetch(source)
    assert server.requests == []


def test_unreachable_hub_reports_one_error_with_advice(refused, tmp_path_factory):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HOME": str(tmp_path_factory.mktemp("hub")),
        }
        message = refused("depth", SAMPLES / "cat.jpg", "-q", env=os.environ | hub)
    assert "huggingface.co/depth-anything/Depth-Anything-V2-Small-hf" in message
    assert "-m DIRECTORY" in message
    assert "another model with -m: midas-small, dpt-large." in message


@pytest.mark.slow
def test_models_command_lists_pulls_and_removes(cnn, tmp_path):
    env = os.environ | {"HF_HOME": str(tmp_path / "hub"), "CNN_CACHE_DIR": str(tmp_path / "cache")}
    listed = [json.loads(line) for line in cnn("models", "--json", env=env).text.splitlines()]
    assert [model["name"] for model in listed if model["downloaded"]] == ["lenet5"]
    assert max(map(len, cnn("models", env=env).text.splitlines())) <= 80
    assert "cnn models pull vgg16" in cnn("models", "path", "vgg16", env=env, status=1).stderr

    cnn("models", "pull", "lenet5", env=env)
    assert not list(tmp_path.glob("cache/models/lenet5*"))  # the bundled ONNX file needs no conversion
    cnn("features", SAMPLES / "chart.png", "-m", "lenet5", env=env)
    assert list(tmp_path.glob("cache/models/lenet5*/model.xml"))
    cnn("models", "remove", "lenet5", env=env)
    assert not list(tmp_path.glob("cache/models/lenet5*"))
    assert os.path.isfile(cnn("models", "path", "lenet5", env=env).text.strip())


@pytest.mark.slow
def test_unreachable_url_reports_one_error_with_advice(refused):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = {"https_proxy": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": ""}
        photos = SAMPLES / "cat.jpg", SAMPLES / "coffee.jpg"
        message = refused("segment", *photos, "-o", "out", "-q", env=os.environ | proxy)
    assert "https://download.pytorch.org/models/deeplabv3_resnet50_coco-cd0a2569.pth" in message
    assert "--weights" in message
    assert "another model with -m: deeplabv3-mobilenet, lraspp-mobilenet, upernet-ade20k." in message
    assert list_files(os.environ["TORCH_HOME"]) == []


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("bad!")])
@pytest.mark.parametrize("file_name", ["part", cache.MANIFEST])
def test_a_damaged_cache_entry_is_rebuilt(tmp_path, monkeypatch, damage, file_name):
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path))
    builds = []

    def build(directory):
        builds.append((directory / "part").write_text("good"))

    cache.get_or_build_entry("thing", build)
    directory = cache.get_or_build_entry("thing", build)
    assert len(builds) == 1
    time.sleep(0.02)  # one tick of the file system's clock
    damage(directory / file_name)
    assert (cache.get_or_build_entry("thing", build) / "part").read_text() == "good"
    assert len(builds) == 2


def test_concurrent_threads_build_cache_entry_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CNN_CACHE_DIR", str(tmp_path))
    builds = []

    def build(directory):
        time.sleep(0.2)
        builds.append((directory / "part").write_text("good"))

    threads = [threading.Thread(target=cache.get_or_build_entry, args=("thing", build)) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert len(builds) == 1
