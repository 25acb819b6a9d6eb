import pytest

from stepwell import (
    ActionResult,
    ApprovalRequest,
    Error,
    NeedApproval,
    NeedClarification,
    RetryableError,
    Success,
)

PROPERTIES = ("is_success", "is_retryable", "is_error", "needs_user_input")


@pytest.mark.parametrize(
    ("made", "expected", "true"),
    [
        (ActionResult.success(), Success({}), "is_success"),
        (ActionResult.success("ok"), Success(output="ok"), "is_success"),
        (ActionResult.success_with({"a": 1}, "ok"), Success({"a": 1}, output="ok"), "is_success"),
        (ActionResult.success_with_one("a", 1), Success({"a": 1}), "is_success"),
        (ActionResult.need_clarification("Which?"), NeedClarification("Which?"), "needs_user_input"),
        (ActionResult.need_approval("Big"), NeedApproval("Big"), "needs_user_input"),
        (
            ActionResult.need_approval("Big", "rm"),
            NeedApproval(ApprovalRequest("Big", "rm")),
            "needs_user_input",
        ),
        (ActionResult.retryable("Busy", 2), RetryableError("Busy", retry_after=2), "is_retryable"),
        (ActionResult.error("No"), Error("No"), "is_error"),
    ],
)
def test_each_constructor_makes_its_result_and_one_property_is_true(made, expected, true):
    assert made == expected
    assert [name for name in PROPERTIES if getattr(made, name)] == [true]


def test_a_result_cannot_be_changed():
    with pytest.raises(AttributeError):
        Error("No").message = "Yes"
