"""What a principal with no right to inspect or approve is shown of the stream, and of a hook's verdict."""

import pytest

from stepwell import RunResult
from stepwell.kernel import records as r
from stepwell.kernel.format.messages import Text
from stepwell.kernel.format.run_result import Reason
from stepwell.runtime.streams.presentation import updates as u
from stepwell.server.visibility import Visibility

CUSTOMER = Visibility(inspects=False, approves=False)
STOPPED = RunResult(
    status="failed", thread="t", run_id="r", reason=Reason.STOPPED, text="SECRET", error="SECRET"
)


@pytest.mark.parametrize(
    "update",
    [
        u.Reasoning(1, "SECRET"),
        u.ModelFailed("SECRET", will_retry=False),
        u.CallResult("c", "pay", "SECRET", "error"),
        u.NodeChanged("n", "failed", "SECRET"),
        u.Problem("SECRET"),
        u.Remark("SECRET"),
        u.FromChild("k", "clerk", u.Message(1, "SECRET")),
        u.End(STOPPED, None),
    ],
)
def test_only_an_inspector_is_shown_reasoning_errors_and_a_stopped_answer(update):
    assert "SECRET" not in repr(CUSTOMER.update(update))
    assert "SECRET" in repr(Visibility(inspects=True, approves=False).update(update))


def test_of_the_hooks_only_the_verdict_on_the_answer_is_shown():
    assert CUSTOMER.event(r.HooksRan("on_input", texts={0: Text("SECRET")})) is None
    assert CUSTOMER.event(r.HooksRan("on_answer", is_rejected=True))["is_rejected"]
