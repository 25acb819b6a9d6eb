"""Each peer has a virtual environment of its own, made when it is first needed."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REQUIREMENTS = ROOT / "benchmarks" / "requirements"
NO_TELEMETRY = {
    "AGNO_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def variables() -> dict[str, str]:
    """Little is inherited, so that no key, proxy or endpoint of the caller's reaches a subject."""
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "TMPDIR") if name in os.environ}
    return kept | NO_TELEMETRY | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")])}


def python(subject: str) -> str:
    """The interpreter that runs this subject. A peer is installed again if its requirements have changed."""
    requirements = REQUIREMENTS / f"{subject}.txt"
    if not requirements.exists():
        return sys.executable
    folder = ROOT / ".venv" / "peers" / subject
    interpreter, installed = str(folder / "bin" / "python"), folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        print(f"Installing {subject}", file=sys.stderr, flush=True)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-r", str(requirements)]
        subprocess.run([interpreter, *install], check=True)
        installed.write_text(requirements.read_text())
    return interpreter
