"""The model that turns a text into a vector.

It needs the `embeddings` extra, so it is imported only after `search` has checked for that.
"""

import hashlib
import os
import threading

import numpy as np
from numpy.typing import NDArray

from stepwell.errors import UsageError
from stepwell.kernel.format.values import clean
from stepwell.memory.onnx_model import OnnxModel

MODEL_VARIABLE = "STEPWELL_EMBEDDING_MODEL"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_UNKNOWN_TOKENS = ("[UNK]", "<unk>")
_MOST_UNKNOWN_SHARE = 0.25
_loading = threading.Lock()
_loaded: dict[str, "Embedder"] = {}


class Embedder:
    def __init__(self, source: str) -> None:
        self._model = OnnxModel(source)
        encode = self._model.tokenizer.encode
        self._frame_tokens = len(encode("").ids)
        spelled = (encode(token, add_special_tokens=False).ids for token in _UNKNOWN_TOKENS)
        self._unknown = {ids[0] for ids in spelled if len(ids) == 1}
        self.width: int = self._model.run(encode("a")).shape[-1]
        with self._model.file.open("rb") as file:
            self.name = hashlib.file_digest(file, "sha256").hexdigest()[:16]
        """The name is a hash of the weights, so that the vectors of two models are never mixed up."""

    def embed(self, text: str) -> NDArray[np.float32]:
        """Return a unit vector, or a zero vector for a text that the model cannot read.

        To the model, all unreadable texts look alike.
        """
        tokens = self._model.tokenizer.encode(clean(text))
        unknown = sum(token in self._unknown for token in tokens.ids)
        if unknown >= _MOST_UNKNOWN_SHARE * (len(tokens.ids) - self._frame_tokens):
            return np.zeros(self.width, np.float32)
        vector: NDArray[np.float32] = self._model.run(tokens).reshape(-1, self.width).mean(axis=0)
        return vector / np.float32(np.linalg.norm(vector) or 1)


def load() -> Embedder:
    """Return the one model that this process keeps. This blocks, and the first call may download it."""
    source = os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL
    with _loading:
        if source not in _loaded:
            try:
                embedder = Embedder(source)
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
