from stepwell.kernel import Kernel, RunRequest
from stepwell.kernel.format.trees import Lineage
from stepwell.kernel.inputs import Cancel, Opened, Requested, Tick
from stepwell.kernel.machine import status_of


def test_the_handler_of_a_child_that_never_started_needs_the_top_agent():
    """Else a worker that has only the child's agent would take the thread for ever, and never serve it."""
    kernel = Kernel()
    request = RunRequest(input="Go.", agent_id="child", _lineage=Lineage(root="t", agents=("top",)))
    for event in (Opened("c", "n"), Requested("r", request), Cancel("r"), Tick()):
        kernel.feed(event)
    stands = status_of(kernel.state, 0)
    assert (stands.wake_at, stands.needs) == (0, "top")
