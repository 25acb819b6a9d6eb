"""Requests generated from the OpenAPI document, valid and not, against a real server with data in it."""

import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from tests.server.serving import TOKEN, Process, bearer

CONFIG = """
[generation]
max-examples = {examples}
deterministic = true

[phases.fuzzing.extra-data-sources]
responses = false

[phases.coverage.extra-data-sources]
responses = false

[[operations]]
include-name = "POST /v1/runs"
parameters = {{ "body.wait_seconds" = 0 }}

[[operations]]
include-path-regex = "^/v1/threads/"
exclude-method = "DELETE"
parameters = {{ "path.thread" = "t" }}

[[operations]]
include-path-regex = "^/v1/runs/"
parameters = {{ "path.run" = "{run}" }}

[[operations]]
include-path-regex = "^/v1/pending/"
parameters = {{ "path.item" = "{item}" }}
"""


@pytest.mark.timeout(600)  # It sends many requests to every route.
def test_the_api_keeps_to_its_document(examples=10):
    with Process("--client-may-set", "metadata", "--client-may-set", "limits") as process:
        with httpx2.Client(base_url=process.url, headers=bearer(TOKEN), trust_env=False) as client:
            done, waiting = (
                client.post("/v1/runs", json={"input": text, "thread": thread, "wait_seconds": 30}).json()
                for text, thread in (('clerk {"task": "hi"}', "t"), ("ship", "w"))
            )
        item = waiting["result"]["pending"][0]["id"]
        Path("schemathesis.toml").write_text(CONFIG.format(examples=examples, run=done["id"], item=item))
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{process.url}/openapi.json"]
        options = ["-H", f"Authorization: Bearer {TOKEN}", "--checks", "all", "--phases", "coverage,fuzzing"]
        # An id, a cursor or an agent's name can fit the schema and still be wrong.
        options += ["--exclude-checks", "positive_data_acceptance"]
        found = subprocess.run([*command, *options], capture_output=True, text=True)
    assert found.returncode == 0, found.stdout[-6000:] + found.stderr
