"""Hugging Face ids, served by a local stand-in for the hub. parity/test_parakeet.py runs the real model."""

import hashlib
import http.server
import json
import shutil
import socket
import threading
import time
from functools import partial
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
import safetensors.torch
from archives import changed_archive
from folders import TESTS
from tones import speak

import asr


class Hub(http.server.BaseHTTPRequestHandler):
    """It has one model, owner/tones. Its `files` are by revision."""

    def do_HEAD(self):
        self.answer()

    def do_GET(self):
        body = self.answer()
        self.wfile.write(body[: len(body) // 2] if self.server.drops and "/resolve/" in self.path else body)

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.server.asked.append(path)
        body, commit = None, ""
        for revision, files in self.server.files.items():
            commit = hashlib.sha1(revision.encode()).hexdigest()
            tree = [{"type": "file", "path": name, "size": len(data), "oid": commit} for name, data in files.items()]
            info = {"id": "owner/tones", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            pages = {f"/owner/tones/resolve/{at}/{name}": files[name] for name in files for at in (commit, revision)}
            pages[f"/api/models/owner/tones/revision/{revision}"] = json.dumps(info).encode()
            pages[f"/api/models/owner/tones/tree/{commit}"] = json.dumps(tree).encode()
            if body := pages.get(path):
                break
        self.send_response(200 if body else 404)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        return body or b""

    def log_message(self, *_):
        pass


def connect_only_to(server):
    """In place of `socket.connect`, by which every HTTP client must pass."""
    connect = socket.socket.connect

    def checked(client, address):
        assert address == server.server_address
        server.connections += 1
        return connect(client, address)

    return checked


@pytest.fixture
def hub(tmp_path, run, monkeypatch):
    whole = {path.name: path.read_bytes() for path in (run / "model").glob("[!.]*")}
    sharded = dict(whole)
    weights = safetensors.torch.load(sharded.pop("model.safetensors"))
    places = {name: f"model-0000{index % 2 + 1}-of-00002.safetensors" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        sharded[shard] = safetensors.torch.save({name: weights[name] for name in places if places[name] == shard})
    sharded["model.safetensors.index.json"] = json.dumps({"weight_map": places}).encode()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.asked, server.drops = {"main": whole, "v2.0": sharded}, [], False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.snapshot_download, endpoint=address, token=False)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        server.connections = 0
        monkeypatch.setattr(socket.socket, "connect", connect_only_to(server))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 10)  # whatever the environment asks for
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", ["owner/tones", "owner/tones@v2.0"], ids=["one file", "a revision in shards"])
def test_an_id_is_fetched_once_and_opened(hub, name):
    assert asr.load(name).transcribe(speak("DO FA"))[0].text == "DO FA"
    assert any("-of-00002" in path for path in hub.asked) == ("@" in name)
    assert hub.connections, "the client has found a way round the check on addresses"
    hub.asked.clear()
    asr.load(name)
    assert hub.asked == []
    with pytest.raises(asr.InputError, match=r"owner/other does not exist here, and fetching .* failed: [^\n]*$"):
        asr.load("owner/other")


def test_a_dropped_download_gives_one_message_and_then_completes(hub, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    hub.drops = True
    with pytest.raises(asr.InputError, match="fetching it from Hugging Face failed"):
        asr.load("owner/tones@v2.0")
    hub.drops = False
    assert asr.load("owner/tones@v2.0").transcribe(speak("DO FA"))[0].text == "DO FA"


def test_an_index_of_shards_cannot_lead_to_other_folders(tmp_path):
    shutil.copytree(TESTS / "toys/rnnt", tmp_path, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../private.safetensors"}}')
    with pytest.raises(asr.InputError, match="names files outside its folder"):
        asr.load(tmp_path)


def test_a_mistyped_local_path_is_sent_nowhere(tmp_path, hub):
    (tmp_path / "runs").mkdir()
    for name in ("runs/secret-project", "a/b/c", "gone/best.ckpt", "../x"):
        with pytest.raises(asr.InputError, match=r"does not exist$"):
            asr.load(name)
    assert hub.asked == []


def test_another_kind_of_model_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(asr.InputError, match="holds a 'whisper' model"):
        asr.load(tmp_path)


def test_no_weights_are_fetched_for_another_kind_of_model(hub):
    hub.files["main"] = {"config.json": b'{"model_type": "whisper"}', "model.safetensors": b"large"}
    with pytest.raises(asr.InputError, match="holds a 'whisper' model"):
        asr.load("owner/tones")
    assert not any(path.endswith(".safetensors") for path in hub.asked)


def test_an_archive_is_fetched_once_and_only_if_its_config_will_do(tmp_path, hub):
    hub.files = {"main": {"tones.nemo": changed_archive()}, "old": {"tones.nemo": changed_archive("Conformer", "Conv")}}
    with pytest.raises(asr.InputError, match="it has the encoder ConvEncoder"):
        asr.load("owner/tones@old")
    assert not list(tmp_path.rglob("*.nemo"))
    assert asr.load("owner/tones").network.chunks == (4, 2, 1)
    hub.asked.clear()
    asr.load("owner/tones")
    assert hub.asked == []
