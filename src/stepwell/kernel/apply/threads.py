"""The thread, its history and its inbox."""

from stepwell.kernel import history, notices
from stepwell.kernel import records as r
from stepwell.kernel.inputs import Doubt
from stepwell.kernel.messages import Message
from stepwell.kernel.state import Export, Note, Run, State
from stepwell.kernel.values import Json


def thread_created(state: State, record: r.ThreadCreated) -> None:
    state.thread, state.nonce = record.thread, record.nonce


def thread_forked(state: State, record: r.ThreadForked) -> None:
    state.agent, state.scoped_from = record.agent, 0
    state.working_set.update(record.working_set)
    state.shadowed = {key: Export("", value) for key, value in record.shadowed.items()}
    keep_doubts(state, record.doubts)


def thread_restored(state: State, record: r.ThreadRestored) -> None:
    state.restored.update(accepted.run_id for accepted in state.queue)
    if run := state.run:
        state.restored.add(run.id)
        for call in run.calls.values():
            if call.decided_by not in record.open_items:
                call.decided_by = None


def messages_added(state: State, record: r.MessagesAdded) -> None:
    state.message_ids.update(record.ids)
    count(state, record.messages)
    state.added += record.messages
    if state.run is None:
        flush_added(state)


def count(state: State, messages: tuple[Message, ...]) -> None:
    state.call_count += sum(len(message.calls) for message in messages)
    state.message_ids.update(message.id for message in messages if message.id)


def bring_in(state: State, message: Message) -> None:
    state.model_turns += message.role == "assistant"
    history.append(state, message)


def flush_added(state: State) -> None:
    for message in state.added:
        bring_in(state, message)
    state.added.clear()


def flush_inbox(state: State) -> None:
    for note in state.inbox:
        bring_in(state, note.message)
        if note.settles:
            forget_doubt(state, note.settles)
    state.inbox.clear()


def export(state: State, exports: dict[str, Json], by: str = "") -> None:
    """`by` is the agent below that made them. What it replaces of another's is kept for the rules."""
    for key in exports:
        before = state.exporters.pop(key, "")
        if not by or (key in state.shadowed and state.shadowed[key].by == by):
            state.shadowed.pop(key, None)
        elif key in state.working_set and before != by:
            state.shadowed.setdefault(key, Export(before, state.working_set[key]))
        if by:
            state.exporters[key] = by
    state.working_set.update(exports)


def keep_doubts(state: State, doubts: tuple[Doubt, ...]) -> None:
    for doubt in doubts:
        for key in (doubt.call_id, *doubt.fingerprints):
            if key not in state.doubts or state.doubts[key].call_id != doubt.call_id:
                state.doubts[key] = doubt


def forget_doubt(state: State, call_id: str) -> None:
    state.doubts = {key: doubt for key, doubt in state.doubts.items() if doubt.call_id != call_id}


def noted(state: State, record: r.Noted) -> None:
    state.inbox.append(Note(notices.message(record.text)))
    if record.source == "repeats":
        state.active_run.warned = True
    elif record.source == "output":
        count_rejection(state.active_run, record.text)


def count_rejection(run: Run, text: str) -> None:
    run.rejections, run.rejection = run.rejections + 1, text


def handler_ran(state: State, record: r.HandlerRan) -> None:
    delivery = next(delivery for delivery in state.outbox if delivery.action.id == record.delivery_id)
    if record.retry_at is None:
        state.outbox.remove(delivery)
    else:
        delivery.attempts += 1
        delivery.retry_at = record.retry_at
