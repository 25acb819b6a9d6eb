"""A run as it happens: the model's text on standard output, and the rest on standard error."""

import json
from typing import NamedTuple

from stepwell.cli.display import escaping, wording
from stepwell.cli.display.terminal import Terminal
from stepwell.cli.display.wording import brief
from stepwell.kernel.format.run_result import RunResult
from stepwell.runtime.streams.presentation import updates as u

# Children work while their parent speaks, so these wait for the end of its text and do not break it up.
_IN_THE_BACKGROUND = (u.Remark, u.NodeChanged, u.CallDelegated)


class _Note(NamedTuple):
    mark: str
    text: str
    style: str = "dim"


class Live:
    def __init__(self, terminal: Terminal, *, is_workflow: bool = False) -> None:
        self._terminal, self._is_workflow = terminal, is_workflow
        self._last_piece = ""
        """Empty unless a reply is being printed."""
        self._has_spoken = False
        self._waiting_lines: list[tuple[str, str]] = []

    def show(self, update: u.Update) -> None:
        match update:
            case u.TextDelta():
                # A pipe or a file gets only whole replies, since a script cannot tell which text was void.
                self._text(update.text if self._terminal.out.is_terminal else "")
            case u.Message():
                self._text("" if self._terminal.out.is_terminal else update.text)
                self.end_text()
            case u.TextDiscarded():
                self.end_text()
            case u.End():
                self._answer(update.result)
                self.end_text()
                self._cite(update.result)
            case u.FromChild():
                if note := _note(update.update):
                    self._print(f"  [{escaping.exact(update.label)}] ", note)
            case _ if note := _note(update, is_speaking=bool(self._last_piece)):
                if not isinstance(update, _IN_THE_BACKGROUND):
                    self.end_text()
                self._print("", note)

    def _answer(self, result: RunResult) -> None:
        """Print as much of the answer as has not been streamed."""
        if result.status != "completed":
            return  # Any answer that it holds was not accepted.
        if result.answer and result.answer.value != _parsed(result.text if self._has_spoken else ""):
            self.end_text()
            value = result.answer.value
            self._text(value if self._is_workflow and isinstance(value, str) else escaping.as_json(value))
        elif not self._has_spoken:
            self._text(result.text)  # The run had ended before we looked.

    def _cite(self, result: RunResult) -> None:
        sources = dict.fromkeys(map(wording.source, result.citations)) if result.status == "completed" else {}
        for number, source in enumerate(sources, 1):
            self._terminal.err.line((f"[{number}] {source}", "dim"))

    def _text(self, piece: str) -> None:
        if piece and not self._terminal.wants_json:
            # A carriage return waits for the next piece, which may make it the end of a line.
            held = "\r" if self._last_piece.endswith("\r") else ""
            self._terminal.out.write(escaping.prose((held + piece).removesuffix("\r")))
            self._last_piece, self._has_spoken = piece, True

    def end_text(self) -> None:
        if self._last_piece and not self._last_piece.endswith("\n"):
            self._terminal.out.write("\n")
        self._last_piece = ""
        for line in self._waiting_lines:
            self._terminal.err.line(line)
        self._waiting_lines.clear()

    def _print(self, prefix: str, note: _Note) -> None:
        self._waiting_lines.append((f"{prefix}{note.mark} {note.text}".rstrip(), note.style))
        if not self._last_piece:
            self.end_text()


def _note(update: u.Update, *, is_speaking: bool = False) -> _Note | None:
    match update:
        case u.Message() if update.text.strip():
            return _Note("proposes" if update.is_unchecked else "says", brief(update.text))
        case u.ModelFailed():
            void = " The text that it had streamed is void." if is_speaking else ""
            again = " Trying again." if update.will_retry else ""
            return _Note("!", f"The model failed: {brief(update.error).rstrip('.')}.{void}{again}", "yellow")
        case u.ProviderActivity():
            return _Note("*", brief(f"the provider ran {update.tool}: {update.text}"))
        case u.CallBegan():
            arguments = "" if update.arguments is None else escaping.as_json(update.arguments)
            return _Note(">", brief(f"{update.tool} {arguments}"))
        case u.CallDelegated() if update.agent is not None:
            return _Note(">", brief(f"{update.agent} {escaping.as_json(update.input)}"))
        case u.ToolProgress():
            return _Note(" ", brief(f"{update.tool}: {update.message}"))
        case u.CallResult(output=output):
            status = "" if update.status == "done" else f" ({update.status.replace('_', ' ')})"
            text = escaping.as_json(output.value) if output and not update.is_from_client else update.text
            said = [brief(f"{update.tool}{status}: {text}"), *map(wording.attachment, update.files)]
            return _Note("<", " ".join(said), "yellow" if status else "dim")
        case u.ItemClosed():
            return _Note("*", brief(wording.decision(update.decision) if update.decision else update.how))
        case u.NodeChanged() if not update.is_call:
            text = wording.node(update.node, update.status, update.error, update.deadline)
            style = "dim" if update.status in ("running", "completed") else "yellow"
            return _Note("*", brief(f"node {text}"), style)
        case u.Remark():
            return _Note("*", brief(update.text), "yellow" if update.is_warning else "dim")
        case u.Problem():
            return _Note("!", brief(update.text), "yellow")
    return None


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return ...
