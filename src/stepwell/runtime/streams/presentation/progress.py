"""The updates that follow from one event alone, whatever came before it."""

import json
from collections.abc import Iterator

from stepwell.kernel import records as r
from stepwell.kernel.format.mail import Amended
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import milestones
from stepwell.runtime.streams.presentation import updates as u


def voids_reply(event: OwnEvent) -> bool:
    return isinstance(event, r.StreamRuleFired) and event.match.action in ("stop", "retry")


def updates(event: OwnEvent) -> Iterator[u.Update]:
    match event:
        case u.ToolProgress() | u.PartialOutput() | u.ReasoningDelta():
            yield event
        case r.RequestAccepted():
            yield u.Request(event.run_id, event.request)
        case r.RunAmended():
            yield u.Amendment(event.run_id, event.request)
        case r.Refused(item=Amended() as item):
            yield u.Amendment(item.run_id, item.request, is_refused=True)
        case r.AsideHeard():
            yield u.Aside(event.run_id, event.question, event.answer)
        case r.RunStarted():
            yield u.RunBegan(event.run_id)
        case r.PendingOpened():
            yield u.ItemOpened(event.item)
        case r.PendingClosed():
            yield u.ItemClosed(event.item_id, event.how, event.decision)
        case r.ModelFailed():
            yield u.ModelFailed(event.fault.message, will_retry=bool(event.retry_at or event.fall_back))
        case r.StreamRuleFired(match=found) if found.action != "mask":
            void = " The reply is void." if voids_reply(event) else ""
            yield u.Problem(f"The stream rule {found.rule} matched.{void}")
        case r.Noted(source="output"):
            yield u.Problem("The answer does not fit the output type, so it was not accepted.")
        case r.HooksRan(hook="on_answer", is_rejected=True):
            yield u.Problem("A capability did not accept the answer.")
        case r.Recovered():
            yield u.Problem("The last process stopped in the middle of this run. Recovering.")
        case r.CallDeferred() if event.error:
            yield u.Problem(f"{event.error.message} (it will be tried again)")
        case r.ReconcileStarted():
            yield u.Remark("Asking the tool's reconcile whether the call took effect.")
        case r.Compacted() | r.Trimmed():
            yield u.Remark("The context was full, so older turns were archived.")
        case r.HandedOver():
            yield u.Remark(f"handoff {event.agent} takes over the thread")
        case r.EventReceived():
            yield u.Remark(f"signal {event.name} {json.dumps(event.value, ensure_ascii=False)}")
        case r.ChildrenPreempted():
            yield u.Remark(f"stopping {', '.join(event.nodes)}: {event.reason}", is_warning=True)
        case r.Voted():
            yield u.Remark(f"{event.by} has approved, and it needs more approvals")
        case r.GrantUsed():
            giver = f", which {event.by} gave" if event.by else ""
            yield u.Remark(f"allowed by the grant {event.grant_id}{giver}")
        case r.UndoBegun():
            yield u.Remark(f"undoing the workflow: {event.error or event.reason}", is_warning=True)
        case r.UndoStepEnded(error=str(error)):
            yield u.Remark(f"node {event.node} is left as it is: {error}", is_warning=True)
        case r.UndoDropped():
            yield u.Remark("what seemed to fail had taken effect, so the workflow goes on")
    yield from milestones.updates(event)
