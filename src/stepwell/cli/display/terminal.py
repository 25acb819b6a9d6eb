"""All that the command prints and asks goes through here, so that it is escaped in one place."""

import errno
import io
import json
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, AnyStr, TextIO

import msgspec
from rich.console import Console
from rich.style import Style
from rich.text import Text

from stepwell.cli.display import escaping
from stepwell.errors import StepwellError
from stepwell.kernel.format.codec import plain
from stepwell.runtime.endings import is_other_news

Span = str | tuple[str, str]
"""Text, or text and a style."""
STATUS_STYLES = {"completed": "green", "waiting": "yellow", "failed": "red", "cancelled": "red"}
_MIN_TEXT_COLUMNS = 20


class OutputError(StepwellError):
    """What the command has to say cannot be written."""


class Stream:
    """Standard output or error. Once its reader has gone, what is written is dropped."""

    def __init__(self, file: TextIO | None) -> None:
        self.file = file or io.StringIO()
        self.is_gone = False
        if isinstance(self.file, io.TextIOWrapper):
            self.file.reconfigure(errors="backslashreplace")
        self.is_terminal = self.file.isatty()
        self._console = Console(file=self.file, force_terminal=self.is_terminal)
        plain = os.environ.get("NO_COLOR") or self._console.legacy_windows
        self._styled = self._console.color_system is not None and not plain

    def write(self, text: str) -> None:
        """`text` must be safe to print already."""
        self._send(self.file, text)

    def write_bytes(self, data: bytes) -> None:
        """For a pipe or a file, which gets exactly these bytes on any system."""
        if buffer := getattr(self.file, "buffer", None):
            self._send(buffer, data)
        else:
            self.write(data.decode(errors="surrogateescape"))

    def _send(self, file: IO[AnyStr], data: AnyStr) -> None:
        if self.is_gone:
            return
        try:
            file.write(data)
            file.flush()
        except OSError as error:
            self.is_gone = True
            with suppress(OSError), Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.file.fileno())  # Otherwise Python complains as it exits.
            # Windows reports a closed pipe as an invalid argument.
            if not isinstance(error, BrokenPipeError) and (os.name != "nt" or error.errno != errno.EINVAL):
                raise OutputError(f"Cannot write the output: {error}. Check where it goes.") from None

    def line(self, *spans: Span) -> None:
        """Never wrapped, so that ids, arguments and commands can be copied."""
        pairs = [(span, "") if isinstance(span, str) else span for span in spans]
        self.write("".join(self._paint(escaping.prose(text), style) for text, style in pairs) + "\n")

    def _paint(self, text: str, style: str) -> str:
        return Style.parse(style).render(text) if style and self._styled else text

    def wrap(self, text: str, indent: int = 0) -> list[str]:
        """The lines of `text`, to fit beside a margin."""
        width = max(shutil.get_terminal_size().columns - indent, _MIN_TEXT_COLUMNS)
        text = escaping.prose(text)
        if len(text) <= width and text.isascii() and text.isprintable():  # Most lines need no more.
            return [text]
        return [line.plain.rstrip() for line in Text(text).wrap(self._console, width, tab_size=4)]

    def paragraph(self, text: str, style: str = "", indent: int = 0) -> None:
        """Every line is indented, so that none can pass for one of the command's own."""
        for line in self.wrap(text, indent):
            self.line(" " * indent if line else "", (line, style))


class Terminal:
    def __init__(self, *, wants_json: bool) -> None:
        self.out, self.err = Stream(sys.stdout), Stream(sys.stderr)
        self.wants_json = wants_json
        self.thread: str | None = None
        """The thread that is being run, for the document that reports an error or a signal."""
        self._reserved = False
        if isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(errors="surrogateescape")

    @property
    def can_ask(self) -> bool:
        return not self.wants_json and self.err.is_terminal and sys.stdin is not None and sys.stdin.isatty()

    def document(self, **fields: object) -> None:
        """With `--json`, this is the only thing on standard output."""
        shown = plain(fields, tag_field=None)
        self.out.write(json.dumps(shown, indent=2, default=msgspec.to_builtins) + "\n")

    def suggest(self, label: str, *commands: str) -> None:
        self.err.line((label, "dim"))
        for command in commands:
            self.err.line("  ", (command, "cyan"))

    def reserve_stdout(self) -> None:
        """From here on, what the app and its child processes print goes to standard error."""
        if self._reserved:
            return
        self._reserved = True
        file = self.out.file
        if file is sys.__stdout__ and isinstance(file, io.TextIOWrapper) and sys.__stderr__:
            self.out.file = os.fdopen(
                os.dup(1), "w", encoding=file.encoding, errors=file.errors, closefd=False
            )
            os.dup2(2, 1)
            file.reconfigure(line_buffering=True)
        else:
            sys.stdout = sys.stderr

    def ask(self, prompt: str, draft: str = "") -> str | None:
        """One line, with editing where the platform has it. None at the end of input."""
        self.reserve_stdout()  # `input` prompts there.
        if sys.platform != "win32":
            with suppress(ImportError):
                import readline

                readline.set_startup_hook(lambda: readline.insert_text(draft))
        try:
            return input(prompt)
        except EOFError:
            self.err.line()
            return None

    def keep_pastes_whole(self) -> None:
        """With GNU readline, a paste of several lines is then one answer. Python turns that off."""
        if self.can_ask and sys.platform != "win32":
            with suppress(ImportError):
                import readline

                if "GNU" in (readline.__doc__ or ""):
                    readline.parse_and_bind("set enable-bracketed-paste on")

    def drop_typed_ahead(self) -> None:
        """What was typed before a question appeared is no answer to it."""
        if sys.platform == "win32":
            import msvcrt

            while msvcrt.kbhit():
                msvcrt.getwch()
        else:
            import termios

            termios.tcflush(sys.stdin, termios.TCIFLUSH)


class _Escaped(logging.Formatter):
    def __init__(self, inner: logging.Formatter | None) -> None:
        super().__init__()
        self._inner = inner or logging.Formatter()

    def format(self, record: logging.LogRecord) -> str:
        return escaping.prose(self._inner.format(record))


def escape_logs(*, with_times: bool = False) -> None:
    """Tracebacks quote what models and tools said. An app's own logging setup is kept, but escaped."""
    form = "%(asctime)s %(levelname)s %(message)s" if with_times else "%(levelname)s: %(message)s"
    logging.lastResort = logging.StreamHandler(sys.stderr)
    logging.lastResort.setFormatter(logging.Formatter(form))
    for handler in _log_handlers():
        handler.setFormatter(_Escaped(handler.formatter))


def _log_handlers() -> list[logging.Handler]:
    """Those that write to the terminal."""
    every = (logging.lastResort, *logging.root.handlers, *logging.getLogger("stepwell").handlers)
    return [x for x in every if x and getattr(x, "stream", None) in (sys.stdout, sys.stderr)]


@contextmanager
def showing_results() -> Iterator[None]:
    """While the command shows how runs end, the log does not say it again on the same terminal."""
    for handler in (handlers := _log_handlers()):
        handler.addFilter(is_other_news)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_other_news)
