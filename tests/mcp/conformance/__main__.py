"""Runs the official MCP conformance suite against our client and our server: `make conformance`.

    python -m tests.mcp.conformance "COMMAND OF THE SUITE" [PART OF A SCENARIO'S NAME ...]

The suite needs Node 22. It runs in a temporary folder, one scenario at a time, against loopback servers.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

HERE = Path(__file__).parent
VERSIONS = ("2025-11-25", "2026-07-28")
NOT_RUN = {
    "client": {
        "auth/enterprise-*|auth/wif-*|auth/dpop*": "an optional extension of OAuth that we do not offer",
        "sep-2640-*": "skills over MCP are an optional extension that we do not offer",
    },
    "server": {
        "resources-*|sep-2164-*|prompts-*|completion-*|logging-*|*-with-logging": "a capability that we lack",
        "tasks-*|sep-2640-*": "an optional extension that we do not offer",
        "*elicitation*|*sampling|input-required-*": "a served agent never asks its caller, who is a model",
        "*-image|*-audio|*-embedded-resource|*-mixed-content": "an agent's answer is text or JSON",
        "json-schema-2020-12|http-custom-*": "it needs a tool with the suite's own schema",
        "server-sse-*|server-session-*|dns-*|http-*": "it checks only HTTP, and we serve over stdio",
    },
}
# The suite fails these checks for what a server may leave out. The rest of their scenarios applies.
EXCUSED = {
    # These need a tool that demands a capability of the client, and an agent demands none.
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    # These list prompts and resources, though we declare neither capability.
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
}


def scenarios(suite: list[str], side: str) -> list[tuple[str, str | None]]:
    listed = subprocess.run([*suite, "list", f"--{side}"], capture_output=True, text=True, check=True).stdout
    return [
        (name, version)
        for name, tags in re.findall(r"- (\S+) \[(.*)\]", listed)
        for version in [each for each in VERSIONS if each in tags] or [None]
    ]


def problems_of(command: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        ended = subprocess.run([*command, "-o", folder], cwd=folder, capture_output=True, text=True)
        checks = [x for path in Path(folder).rglob("checks.json") for x in json.loads(path.read_text())]
    faults = [x for x in checks if x["status"] in ("FAILURE", "WARNING")]
    print(*(f"excused {x['id']}\n" for x in faults if x["id"] in EXCUSED), sep="", end="")
    problems = [
        f"{x['id']}: {x.get('errorMessage') or x['description']}" for x in faults if x["id"] not in EXCUSED
    ]
    if not any(x["status"] == "SUCCESS" for x in checks) or (ended.returncode and not faults):
        problems.append((ended.stdout + ended.stderr)[-1500:])
    return problems


def run_side(suite: list[str], side: str, subject: list[str], wanted: list[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, version in scenarios(suite, side):
        if wanted and not any(part in f"{side} {name}" for part in wanted):
            continue
        reasons = [
            why for names, why in NOT_RUN[side].items() if any(fnmatch(name, x) for x in names.split("|"))
        ]
        options = ["--scenario", name, *(["--spec-version", version] if version else [])]
        notes = reasons[:1] or problems_of([*suite, side, *subject, *options])
        verdict = "not run" if reasons else "FAILED" if notes else "passed"
        counts[f"{side} {verdict}"] += 1
        print(f"{verdict:8}{side} {name} {version or ''}", *notes, sep="\n          ", flush=True)
    return counts


def main(command: str, *wanted: str) -> int:
    suite, python = shlex.split(command), [sys.executable, "-P"]
    client = ["--command", shlex.join([*python, str(HERE / "client.py")]), "--timeout", "120000"]
    counts = run_side(suite, "client", client, list(wanted))
    with subprocess.Popen([*python, HERE / "server.py"], stdout=subprocess.PIPE, text=True) as server:
        try:
            counts += run_side(suite, "server", ["--url", server.stdout.readline().strip()], list(wanted))
        finally:
            server.kill()
    print(", ".join(f"{what}: {count}" for what, count in sorted(counts.items())))
    return int(any("FAILED" in what for what in counts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
