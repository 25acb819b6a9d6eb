"""`python -m stepwell.models.local.download REPOSITORY TARGET` downloads a model to the file TARGET.

The file appears whole or not at all. Progress goes to standard error. A failure is reported as one line of
JSON on standard output.
"""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import filelock
import huggingface_hub
from tqdm import tqdm

from stepwell.models.local.weights import is_smollm2

PREFERRED_QUANTIZATIONS = ("q4_k_m", "q8_0", "q5_k_m", "q6_k", "q4_0")
_MAX_REASON_CHARACTERS = 2000


class _Progress(tqdm):  # type: ignore[misc]
    """The hub shows no progress unless on a terminal, and a silent gigabyte looks like a hang."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        interval_seconds = 0.2 if sys.stderr.isatty() else 5.0
        super().__init__(*arguments, **{**options, "disable": False, "mininterval": interval_seconds})


def download(repository: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"stepwell: waiting for another process to download {repository}", file=sys.stderr)
        lock.acquire()
    try:
        if target.exists():
            return
        # Every attempt uses the same folder, so that the remains of killed attempts do not pile up.
        workspace = target.with_suffix(".partial")
        finished = _build(repository, workspace)
        with finished.open("rb+") as file:
            os.fsync(file.fileno())
        finished.replace(target)
        shutil.rmtree(workspace, ignore_errors=True)
    finally:
        lock.release()


def _build(repository: str, workspace: Path) -> Path:
    names = huggingface_hub.list_repo_files(repository)
    if not is_smollm2(repository):
        return _fetch(repository, [_choose_file(names)], workspace)[0]
    from stepwell.models.local import convert

    _fetch(repository, convert.SOURCE_FILES, workspace)
    print(f"stepwell: converting {repository} to GGUF", file=sys.stderr)
    convert.convert(workspace, workspace / "converted.gguf")
    return workspace / "converted.gguf"


def _fetch(repository: str, names: list[str], workspace: Path) -> list[Path]:
    print(f"stepwell: downloading {repository} to {workspace.parent}", file=sys.stderr)
    return [
        Path(huggingface_hub.hf_hub_download(repository, name, local_dir=workspace, tqdm_class=_Progress))
        for name in names
    ]


def _choose_file(names: list[str]) -> str:
    # Neither an image projector nor one shard of many is a model by itself.
    models = [
        name
        for name in sorted(names)
        if name.lower().endswith(".gguf") and not re.search(r"mmproj|imatrix\.|-\d{5}-of-\d{5}", name.lower())
    ]
    if not models:
        raise ValueError("it has no model in a single GGUF file (such repositories often end in -GGUF)")
    preferred = (name for kind in PREFERRED_QUANTIZATIONS for name in models if kind in name.lower())
    return next(preferred, models[0])


def _http_status(error: BaseException) -> int | None:
    # The hub's client reports some refusals as a missing cache entry, with the refusal as the cause.
    for candidate in (error, error.__cause__):
        if (response := getattr(candidate, "response", None)) is not None:
            return int(response.status_code)
    return None


if __name__ == "__main__":
    try:
        download(sys.argv[1], Path(sys.argv[2]))
    except Exception as error:
        reason = (str(error) or type(error).__name__)[:_MAX_REASON_CHARACTERS]
        print(json.dumps({"reason": reason, "status": _http_status(error)}))
        sys.exit(1)
