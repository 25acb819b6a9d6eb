"""The model that turns a text into a vector.

It needs the `embeddings` extra, so it is imported only after `search` has checked for that.
"""

import hashlib
import os
import threading
from pathlib import Path

# Each library reads its variable when it is imported, so these are set first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
import numpy as np
import onnxruntime
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from stepwell.errors import UsageError
from stepwell.kernel.format.values import clean

MODEL_VARIABLE = "STEPWELL_EMBEDDING_MODEL"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
_MOST_UNKNOWN_SHARE = 0.25
_loading = threading.Lock()
_loaded: dict[str, "Embedder"] = {}


class Embedder:
    def __init__(self, tokenizer_file: Path, model_file: Path) -> None:
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        self._frame_tokens = len(self._tokenizer.encode("").ids)
        spelled = (self._tokenizer.encode(token, add_special_tokens=False).ids for token in _UNKNOWN_TOKENS)
        self._unknown = {ids[0] for ids in spelled if len(ids) == 1}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The runs in flight need the other cores.
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(model_file, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self.width = len(self._run(self._tokenizer.encode("a").ids))
        with model_file.open("rb") as file:
            self.name = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        """The name is a hash of the weights, so that the vectors of two models are never mixed up."""

    def _run(self, ids: list[int]) -> NDArray[np.float32]:
        row = np.array([ids], np.int64)
        feed = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0]
        return np.asarray(output.reshape(-1, output.shape[-1]).mean(axis=0), np.float32)

    def embed(self, text: str) -> NDArray[np.float32]:
        """Return a unit vector, or a zero vector for a text that the model cannot read.

        To the model, all unreadable texts look alike. Texts are embedded one at a time, because a quantised
        model's answer depends on the rest of its batch.
        """
        ids = self._tokenizer.encode(clean(text)).ids
        unknown = sum(token in self._unknown for token in ids)
        if unknown >= _MOST_UNKNOWN_SHARE * (len(ids) - self._frame_tokens):
            return np.zeros(self.width, np.float32)
        vector = self._run(ids)
        return vector / np.float32(np.linalg.norm(vector) or 1)


def load() -> Embedder:
    """Return the one model that this process keeps. This blocks, and the first call may download it."""
    source = os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL
    with _loading:
        if source not in _loaded:
            try:
                embedder = Embedder(_find(source, ("tokenizer.json",)), _find(source, _MODEL_FILES))
            # The errors of the three libraries have no other base class in common.
            except Exception as error:
                raise UsageError(
                    f"The embedding model {source!r} cannot be loaded ({error!s:.300}). Check the network, "
                    f"or set {MODEL_VARIABLE} to a Hugging Face repository or a folder that has "
                    "tokenizer.json and onnx/model.onnx."
                ) from error
            _loaded.clear()
            _loaded[source] = embedder
        return _loaded[source]


def _find(source: str, names: tuple[str, ...]) -> Path:
    """Return the first of these files that the source has. The hub is asked only if none is downloaded."""
    folder = Path(source).expanduser()
    if folder.is_dir() or folder.is_absolute() or source.startswith("."):
        for name in names:
            if (folder / name).is_file():
                return folder / name
    else:
        for name in names:
            if isinstance(cached := huggingface_hub.try_to_load_from_cache(source, name), str):
                return Path(cached)
        for name in names:
            try:
                return Path(huggingface_hub.hf_hub_download(source, name))
            except EntryNotFoundError as error:
                if isinstance(error, FileNotFoundError):  # The hub could not be reached.
                    raise
    raise FileNotFoundError(f"it has no {' or '.join(names)}")
