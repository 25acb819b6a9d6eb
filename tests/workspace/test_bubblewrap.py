"""What is particular to the default sandbox. `test_confinement.py` has what all must do."""

import socket
from pathlib import Path

import pytest

from stepwell.errors import UsageError
from stepwell.workspace import Bounds, Workspace, capability
from stepwell.workspace.sandboxes import bubblewrap, mounts
from tests.support.sandboxes import told_of
from tests.support.workspaces import fill, needs_bubblewrap

pytestmark = needs_bubblewrap


async def test_of_the_system_it_sees_only_programs_and_owns_no_device():
    told, _ = await told_of(
        f"ls -d {Path.home()} /usr/src /etc/shadow 2>&-; touch /dev/x 2>&- || [ -O /dev/null ]"
    )
    assert told == "[Exit status 1.]"


async def test_with_the_network_it_reaches_a_loopback_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        told, _ = await told_of(f"echo hi > /dev/tcp/127.0.0.1/{server.getsockname()[1]}", network=True)
    assert told == "[Exit status 0.]"


async def test_git_can_commit():
    command = "git init -q 2>/dev/null; git commit -q --allow-empty -m x; git log --format=%an; rm -rf .git"
    told, _ = await told_of(command)
    assert told == "Agent\n[Exit status 0.]"


async def test_memory_that_forks_share_counts_once():
    command = "printf -v x %5000000s; for n in {1..20}; do (sleep 0.3; :) & done; wait"
    assert await told_of(command, bounds=Bounds(memory_bytes=60_000_000)) == ("[Exit status 0.]", {})


async def test_no_command_runs_if_the_store_is_among_the_systems_programs(tmp_path, monkeypatch):
    bubblewrap.why_unusable()
    monkeypatch.setattr(bubblewrap, "_system_places", lambda: [tmp_path / "default-store"])
    assert "until the user moves" in (await told_of("true"))[0]


@pytest.mark.parametrize("mount", ["/", "/usr/..", "/proc/self", "/tmp", "/dev"])
def test_a_mount_may_not_take_the_place_of_the_sandboxs_own(mount):
    with pytest.raises(UsageError, match="cannot be mounted"):
        Workspace(mounts=[mount])


async def test_a_mount_that_splits_into_too_many_places_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mounts, "MAX_MOUNTS", 1)
    assert "smaller folders" in (await told_of("true", mounts=[fill(tmp_path, {"a": "", "b": ""})]))[0]


def test_with_no_bubblewrap_the_fallback_is_not_silent(monkeypatch, caplog):
    monkeypatch.setattr(bubblewrap, "why_unusable", lambda: "bubblewrap is not installed.")
    monkeypatch.setattr(capability, "_default_sandbox", capability._default_sandbox.__wrapped__)
    assert [rule.verdict for rule in Workspace().rules] == ["ask"]
    assert "not confined" in caplog.text
