"""The layout of `show`: a time, a cursor, a label and text, with the loop states in between."""

from collections.abc import Iterable, Sequence

from stepwell.cli.display import escaping, record_lines, tree, wording
from stepwell.cli.display.terminal import STATUS_STYLES, Stream
from stepwell.cli.display.wording import Line
from stepwell.kernel import records as r
from stepwell.kernel.inputs import MailItem
from stepwell.runtime.queries import ThreadView
from stepwell.runtime.queries.tree import Tree

MAX_SHOWN_CHARACTERS = 400
MAX_SHOWN_LINES = 8
_TIME_COLUMNS = len("00:00:00 ")
_LABEL_COLUMNS = len("reconcile ")


class Timeline:
    def __init__(self, stream: Stream, view: ThreadView, *, full: bool) -> None:
        self._stream, self._full = stream, full
        self._reader = record_lines.Reader()
        self._day, self._hidden = "", 0
        self._cursor_columns = max(len(str(view.head)) + len("00- "), len("cursor "))
        info = view.info
        status = "running, but its process has died" if view.hold == "orphaned" else info.status
        stream.line((f"Thread {escaping.exact(info.id)}: ", "bold"), (status, STATUS_STYLES.get(status, "")))
        if facts := wording.facts(info, "agent", "owner"):
            stream.paragraph(facts, "dim")
        if info.parent:
            top = "" if info.root == info.parent else f", in the tree of thread {info.root}"
            stream.line((escaping.exact(f"a child of thread {info.parent}{top}"), "dim"))

    def add(self, record: r.Record) -> None:
        is_only_counted = self._reader.children.hides(record) or (
            self._hidden and isinstance(record, r.Moved)
        )
        if is_only_counted and not self._full:
            self._hidden += 1
            return
        self._say_what_was_hidden()
        if (day := escaping.local_time(record.at, "%Y-%m-%d %Z")) != self._day:
            self._stream.line()
            self._stream.line((self._margin("time", "" if self._day else "cursor") + day, "dim"))
            self._day = day
        if isinstance(record, r.RequestAccepted):
            self._stream.line()
        self._print(
            self._margin(escaping.local_time(record.at, "%H:%M:%S"), record.cursor), self._reader.read(record)
        )

    def end(self, mail: Sequence[MailItem], whole: Tree) -> None:
        self._say_what_was_hidden()
        if mail:
            self._stream.line()
            self._stream.line(("Still unread in the mailbox:", "bold yellow"))
            for item in mail:
                self._print(self._margin("", ""), self._reader.read_mail(item))
        self._stream.line()
        if whole.nodes:
            tree.draw(self._stream, whole, full=self._full)
            self._stream.line()
        label = "In all, with its children" if whole.nodes else "In all"
        self._stream.line(
            (f"{label}: {escaping.count(whole.steps, 'step')}, {wording.tokens(whole.usage)}", "dim")
        )

    def _say_what_was_hidden(self) -> None:
        if self._hidden:
            text = f"[{escaping.count(self._hidden, 'record')} about further items: see --full]"
            self._print(self._margin("", ""), [Line("", text, "dim")])
            self._hidden = 0

    def _margin(self, time: str, cursor: str) -> str:
        return time.ljust(_TIME_COLUMNS) + f"{cursor} ".ljust(self._cursor_columns)

    def _print(self, margin: str, found: Iterable[Line]) -> None:
        for label, text, style in found:
            for line in self._lines(text, len(margin) + _LABEL_COLUMNS, is_traceback=label == "traceback"):
                self._stream.line(
                    (margin, "dim"),
                    (label.ljust(_LABEL_COLUMNS), style or "bold"),
                    (line, style if style == "dim" else ""),
                )
                margin, label = " " * len(margin), ""

    def _lines(self, text: str, indent: int, *, is_traceback: bool) -> list[str]:
        text = shown = text.strip("\n")
        if not self._full:
            last_frame = text.rfind('\n  File "') + 1 if is_traceback else 0
            shown = "\n".join(text[last_frame:][:MAX_SHOWN_CHARACTERS].split("\n")[:MAX_SHOWN_LINES])
        if left_out := len(text) - len(shown):
            shown = f"{shown.lstrip()}\n[{escaping.count(left_out, 'more character')}: see --full]"
        return self._stream.wrap(shown, indent)
