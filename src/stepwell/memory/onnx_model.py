"""A tokenizer and an ONNX model, from Hugging Face or a folder. It needs the `embeddings` extra."""

import os
from pathlib import Path

# Each library reads its variable when it is imported, so these are set first.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

import huggingface_hub
import numpy as np
import onnxruntime
from huggingface_hub.errors import EntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Encoding, Tokenizer, Truncation

MAX_TOKENS = 256
MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class OnnxModel:
    def __init__(self, source: str) -> None:
        """This blocks, and may download the model."""
        tokenizer = Tokenizer.from_file(str(find(source, ("tokenizer.json",))))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self.tokenizer, self.file = tokenizer.compile(), find(source, MODEL_FILES)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The runs in flight need the other cores.
        onnxruntime.disable_telemetry_events()
        self._session = onnxruntime.InferenceSession(self.file, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]

    def run(self, tokens: Encoding) -> NDArray[np.float32]:
        """It takes one input at a time, because a quantised model's answer depends on the rest of a batch."""
        rows = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        feed = {name: np.array([rows[name]], np.int64) for name in self._inputs}
        return np.asarray(self._session.run(None, feed)[0], np.float32)


def find(source: str, names: tuple[str, ...]) -> Path:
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
