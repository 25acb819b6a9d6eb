"""Turns SmolLM2's published safetensors into an 8-bit GGUF file, with numpy and no torch."""

import json
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy
from gguf.utility import SafetensorsLocal
from numpy.typing import NDArray

from stepwell.kernel.format.values import Json
from stepwell.models.local.weights import SMOLLM2_TEMPLATE

SOURCE_FILES = ["config.json", "tokenizer.json", "model.safetensors"]
_QUANTIZATION = gguf.GGMLQuantizationType.Q8_0

Tensor = NDArray[numpy.float32]


def convert(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[gguf.MODEL_ARCH.LLAMA])
    try:
        _describe_network(writer, config)
        _describe_tokenizer(writer, config, json.loads((folder / "tokenizer.json").read_bytes()))
        _add_tensors(writer, config, folder / "model.safetensors")
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def _describe_network(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config["rope_theta"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    control = {added["id"] for added in tokenizer["added_tokens"] if added["special"]}
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE.
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if number in control else gguf.TokenType.NORMAL for number in numbers]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([" ".join(merge) if isinstance(merge, list) else merge for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)  # The chat template writes this token itself.
    writer.add_chat_template(SMOLLM2_TEMPLATE.read_text("utf-8"))


def _add_tensors(writer: gguf.GGUFWriter, config: Json, path: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source_name, tensor in _read_safetensors(path):
        name = names.get_name(source_name, try_suffixes=[".weight"])
        if name is None:
            raise ValueError(f"the tensor {source_name} is not part of a Llama model")
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            tensor = tensor[_rotary_order(len(tensor), _head_size(config))]
        if tensor.ndim == 1:  # Norms are tiny, and llama.cpp wants them at full precision.
            writer.add_tensor(name, tensor)
        else:
            writer.add_tensor(name, gguf.quantize(tensor, _QUANTIZATION), raw_dtype=_QUANTIZATION)


def _head_size(config: Json) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


def _rotary_order(rows: int, head_size: int) -> list[int]:
    """Reorders rows for llama.cpp, whose rotary embedding pairs each row with the next one.

    The published weights pair each row with the one half a head later.
    """
    half = head_size // 2
    return [
        head + offset + side
        for head in range(0, rows, head_size)
        for offset in range(half)
        for side in (0, half)
    ]


def _read_safetensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    for name, stored in SafetensorsLocal(path).tensors.items():
        if stored.dtype != "BF16":
            raise ValueError(f"the tensor {name} is {stored.dtype}, and only BF16 can be converted")
        yield name, gguf.dequantize(stored.mmap_bytes(), gguf.GGMLQuantizationType.BF16).reshape(stored.shape)
