"""What still holds for a command that runs with no sandbox, once a person has approved it."""

import json
import os
import sys
from uuid import uuid4

import pytest

from stepwell import Approve, Runtime
from stepwell.workspace import Bounds, Unconfined
from tests.support.sandboxes import running, until
from tests.support.workspaces import coder, contents, script, sh

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These tests read /proc.")


async def approved(command, **options):
    """What the model was told, the files, and how many calls have an unknown outcome."""
    async with Runtime(coder(sandbox=Unconfined(), **options)) as runtime:
        [item] = (await runtime.run(script(sh(command)), thread="t")).pending
        result = await runtime.run(decisions=[Approve(item.id)])
        return json.loads(result.output)[0], await contents(runtime), len(result.unknown_calls)


@pytest.mark.parametrize(
    ("command", "bounds", "words"),
    [
        ("while :; do :; done", Bounds(seconds=0.3), "limit of 0.3 seconds"),
        ("yes", Bounds(output_bytes=1000), "limit of 1,000 bytes of output"),
        ("cat /dev/zero > big", Bounds(file_bytes=1000), "'big' is over the limit of 1,000 bytes"),
    ],
)
async def test_a_runaway_is_rolled_back_and_its_outcome_is_unknown(command, bounds, words):
    name = uuid4().hex
    told, files, unknown = await approved(f"touch a; (exec -a {name} sleep 100) & {command}", bounds=bounds)
    assert (words in told, files, unknown) == (True, {}, 1), told
    await until(lambda: not running(name))


async def test_of_the_hosts_variables_it_gets_only_the_path(monkeypatch, cache):
    monkeypatch.setenv("HOST_SECRET", "hidden")
    told, _, _ = await approved('echo "$HOST_SECRET$A"; echo "$PATH"; echo "$HOME"', env={"A": "b"})
    own, path, home, _ = told.splitlines()
    assert (own, path, home.startswith(str(cache))) == ("b", os.environ["PATH"], True)
