import hashlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stepwell.models import ModelError
from stepwell.models.local.weights import (
    DEFAULT_REPOSITORY,
    SMOLLM2_TEMPLATE,
    cache_directory,
    cached_path,
    find_weights,
)

gguf = pytest.importorskip("gguf", reason="needs the local extra")
numpy = pytest.importorskip("numpy", reason="needs the local extra")
pytest.importorskip("huggingface_hub", reason="needs the local extra")


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(f"{self.command} {self.path}")
        status, body = self.server.status_if_unknown, b"{}"
        for repository, files in self.server.repositories.items():
            if self.path.startswith(f"/api/models/{repository}/tree/"):
                listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in files]
                status, body = 200, json.dumps(listing).encode()
            elif self.path.startswith(f"/{repository}/resolve/"):
                status, body = 200, files[self.path.rpartition("/")[2]]
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        hub.repositories, hub.requests, hub.status_if_unknown = {}, [], 403
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("STEPWELL_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
            monkeypatch.delenv(name, raising=False)
        yield hub
        hub.shutdown()


def tiny_smollm2():
    """One tensor, in which every number is that of its row."""
    rows = numpy.arange(32, dtype="<f4").repeat(32)
    data = rows.view("<u2")[1::2].tobytes()
    tensor = {"dtype": "BF16", "shape": [32, 32], "data_offsets": [0, len(data)]}
    index = json.dumps({"__metadata__": {}, "model.layers.0.self_attn.q_proj.weight": tensor}).encode()
    config = {"hidden_size": 32, "num_attention_heads": 8, "vocab_size": 2, "rms_norm_eps": 1e-5}
    config |= dict.fromkeys(["max_position_embeddings", "num_hidden_layers", "intermediate_size"], 1)
    config |= dict.fromkeys(["num_key_value_heads", "rope_theta", "bos_token_id", "eos_token_id"], 1)
    tokenizer = {"model": {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}, "added_tokens": []}
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(index).to_bytes(8, "little") + index + data,
    }


def cache(repository):
    cached_path(repository).parent.mkdir(parents=True, exist_ok=True)
    cached_path(repository).write_bytes(b"GGUF")


def test_a_gguf_file_is_downloaded_with_progress_and_then_needs_no_hub(hub, capfd):
    hub.repositories["some/model"] = {"README.md": b"", "model-Q8_0.gguf": b"GGUF" * 500_000}
    weights = find_weights("some/model")
    assert (weights.path.stat().st_size, weights.template) == (2_000_000, None)
    printed = capfd.readouterr()
    assert ("100%" in printed.err, printed.out) == (True, "")
    hub.requests.clear()
    assert (find_weights("some/model"), hub.requests) == (weights, [])


def test_the_default_is_converted_once_and_gets_our_template(hub):
    hub.repositories[DEFAULT_REPOSITORY] = tiny_smollm2()
    weights = find_weights("")
    assert weights.template == SMOLLM2_TEMPLATE
    (tensor,) = gguf.GGUFReader(weights.path).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:8, 0].round()
    assert (tensor.name, list(rows)) == ("blk.0.attn_q.weight", [0, 2, 1, 3, 4, 6, 5, 7])
    assert not weights.path.with_suffix(".partial").exists()

    hub.requests.clear()
    assert (find_weights(""), hub.requests) == (weights, [])


def test_being_offline_is_not_taken_for_a_refusal(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ModelError, match=rf"{DEFAULT_REPOSITORY} could not be downloaded.*local:PATH"):
        find_weights("")
    cache(DEFAULT_REPOSITORY)
    assert find_weights("").path == cached_path(DEFAULT_REPOSITORY)


def test_a_refusal_by_the_hub_is_explained(hub):
    hub.status_if_unknown = 404
    with pytest.raises(ModelError, match=r"refused some/model \(HTTP 404\).*HF_TOKEN"):
        find_weights("some/model")


def test_two_processes_download_one_file_once(hub):
    names = [
        "a-F16.gguf",
        "a-Q4_K_M-00001-of-00002.gguf",
        "a-mmproj-Q4_K_M.gguf",
        "b-Q4_K_M.gguf",
        "a-Q8_0.gguf",
    ]
    hub.repositories["some/model"] = {name: name.encode() for name in names}
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(find_weights, ["some/model"] * 2)
    assert (first, first.path.read_text()) == (second, "b-Q4_K_M.gguf")
    assert len([line for line in hub.requests if line.startswith("GET /some/model/resolve")]) == 1


def test_a_repository_with_no_gguf_file_is_explained(hub):
    hub.repositories["some/model"] = {"model.safetensors": b""}
    with pytest.raises(ModelError, match="no model in a single GGUF file"):
        find_weights("some/model")


def test_a_failed_conversion_leaves_no_model(hub):
    hub.repositories[DEFAULT_REPOSITORY] = files = tiny_smollm2()
    files["model.safetensors"] = files["model.safetensors"][:-10]
    with pytest.raises(ModelError):
        find_weights(DEFAULT_REPOSITORY)
    assert not cached_path(DEFAULT_REPOSITORY).exists()


def test_without_the_extra_only_a_download_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModelError, match="'local' extra"):
        find_weights("some/model")
    cache("some/model")
    assert find_weights("some/model").path.is_relative_to(cache_directory())
