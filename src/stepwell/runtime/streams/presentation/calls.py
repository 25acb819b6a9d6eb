"""A tool call with its arguments and its result, which the journal spreads over several records."""

from collections.abc import Iterator
from contextlib import suppress

from stepwell.kernel import records as r
from stepwell.kernel.format.messages import parse_arguments
from stepwell.kernel.format.pending import Answer
from stepwell.kernel.format.run_result import Output
from stepwell.kernel.format.values import Json
from stepwell.kernel.format.versions import FileChange
from stepwell.runtime.streams.events import OwnEvent
from stepwell.runtime.streams.presentation import updates as u


class Calls:
    """Give it one thread's events, in order. All the threads of a tree share `arguments_by_call`."""

    def __init__(self, arguments_by_call: dict[str, dict[str, Json]], *, is_child: bool) -> None:
        self._arguments, self._is_child = arguments_by_call, is_child
        self._tool_run_input: dict[str, Json] | None = None
        self._child_output: Output | None = None
        self._change: FileChange | None = None
        self._client_call_by_item: dict[str, str] = {}
        self._client_output_by_call: dict[str, Output | None] = {}

    def updates(self, event: OwnEvent) -> Iterator[u.Update]:
        match event:
            case r.ModelReplied():
                self._child_output = None
                for call in event.message.calls:
                    with suppress(ValueError):
                        self._arguments[call.id] = parse_arguments(call.arguments)
            case r.RequestAccepted(request=request) if request.tool_to_run:
                self._tool_run_input = request.input or {}
            case r.ErrandBegun() if self._tool_run_input is not None:
                self._arguments[event.call_id] = self._tool_run_input
            case r.OutputAccepted() if self._is_child:  # A tool run's result is not in its call's text.
                self._child_output = event.output
            case r.PendingOpened(item=item) if item.kind == "frontend_tool":
                self._client_call_by_item[item.id] = item.call_id
                self._client_output_by_call[item.call_id] = None
            case r.PendingClosed(decision=Answer(value=value)) if event.item_id in self._client_call_by_item:
                self._client_output_by_call[self._client_call_by_item.pop(event.item_id)] = Output(value)
            case r.CallStarted():
                known = self._arguments.get(event.call_id)
                yield u.CallBegan(
                    event.call_id, event.tool, known if event.arguments is None else event.arguments
                )
            case r.NodesAdded() if event.key:
                yield u.CallDelegated(event.call_id, event.nodes[0].target, event.nodes[0].input)
            case r.NodesAdded() if event.call_id:
                yield u.CallDelegated(event.call_id)
            case r.FilesChanged() if not event.change.by:  # An upload is no call's change.
                self._change = event.change
            case r.LateResult():
                self._change = None
            case r.CallEnded():
                yield self._result(event)

    def _result(self, ended: r.CallEnded) -> u.CallResult:
        self._arguments.pop(ended.call_id, None)
        is_from_client = ended.call_id in self._client_output_by_call
        output, self._child_output = self._client_output_by_call.pop(ended.call_id, self._child_output), None
        change, self._change = self._change, None
        return u.CallResult(
            ended.call_id, ended.tool, ended.text, ended.status, is_from_client, output, ended.images, change
        )
