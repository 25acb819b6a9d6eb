"""Finds a model's GGUF file: where the user said, in the cache, or else on the hub."""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from stepwell.cache import cache_directory
from stepwell.errors import install_hint
from stepwell.models.local.child import Child
from stepwell.models.wire.faults import failure, quote

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
SMOLLM2_TEMPLATE = Path(__file__).with_name("smollm2.jinja")
INSTALL_EXTRA = f"It is in Stepwell's 'local' extra. {install_hint('local')}"
_MAX_REPORT_BYTES = 64 * 1024


class Weights(NamedTuple):
    path: Path
    template: Path | None = None
    """A chat template to use in place of the one in the file."""


def is_path(source: str) -> bool:
    """Decides by the spelling alone, so that a spec means the same whichever files exist."""
    return source.lower().endswith(".gguf") or bool(re.match(r"(\.{1,2}|~|[A-Za-z]:)?[/\\]", source))


def is_repository(source: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", source, re.ASCII))


def is_smollm2(repository: str) -> bool:
    return bool(re.fullmatch(r"HuggingFaceTB/SmolLM2-[\w.]+-Instruct", repository))


def cached_path(repository: str) -> Path:
    return cache_directory() / "models" / f"{repository.replace('/', '--')}.gguf"


def find_weights(source: str) -> Weights:
    if is_path(source):
        return _from_file(Path(source).expanduser().absolute())
    return _from_hub(source or DEFAULT_REPOSITORY)


def _from_file(path: Path) -> Weights:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise failure(
            "fatal", f"The model file {path} cannot be read: {error.strerror}. Check the path."
        ) from None
    if magic != b"GGUF":
        raise failure("fatal", f"{path} is not a GGUF file. Give local:PATH a model in llama.cpp's format.")
    return Weights(path)


def _from_hub(repository: str) -> Weights:
    path = cached_path(repository)
    if not path.exists():
        _download(repository, path)
    return Weights(path, SMOLLM2_TEMPLATE if is_smollm2(repository) else None)


def require_downloader(source: str) -> None:
    """Fails if the model will have to be downloaded, and the packages for that are missing."""
    repository = source or DEFAULT_REPOSITORY
    if not (is_path(source) or cached_path(repository).exists()):
        _require_packages(repository)


def _require_packages(repository: str) -> None:
    for package in ("huggingface_hub", "gguf") if is_smollm2(repository) else ("huggingface_hub",):
        if not importlib.util.find_spec(package):
            raise failure(
                "fatal",
                f"Downloading {repository} needs {package}, which is not installed. {INSTALL_EXTRA}, "
                "or give a GGUF file as local:PATH.",
            )


def _download(repository: str, path: Path) -> None:
    _require_packages(repository)
    # The download runs in a child process, which keeps the hub's settings, threads and memory out of the
    # user's.
    command = [sys.executable, "-P", "-m", "stepwell.models.local.download", repository, str(path)]
    child = Child(command, {**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}, share_stderr=True)
    output = child.output_tail(_MAX_REPORT_BYTES)
    child.stop()
    if path.exists():
        return
    try:
        report = json.loads(output.splitlines()[-1])
    except (IndexError, ValueError):
        report = {"reason": "the download was stopped", "status": None}
    if report["status"] in (401, 403, 404, 451):
        raise failure(
            "fatal",
            f"The model hub refused {repository} (HTTP {report['status']}). Check the name, set HF_TOKEN if "
            "the model is private or gated, or give a GGUF file as local:PATH.",
        )
    reason = quote(report["reason"], os.environ.get("HF_TOKEN", "")).rstrip(".")
    raise failure(
        "fatal",
        f"{repository} could not be downloaded: {reason}. Check the network and the space in "
        f"{path.parent} (STEPWELL_CACHE moves it), or give a GGUF file as local:PATH.",
    )
