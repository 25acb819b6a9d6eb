"""Lets a program read a file as a model would get it, and fail if that cannot be done."""

from stepwell.errors import UnreadableFile, UsageError, install_hint
from stepwell.files.extraction.process import NEEDS_EXTRA
from stepwell.files.storing import Contents, text_of
from stepwell.kernel.format.files import File


def extract_text(file: File, *, partial: bool = False) -> str:
    """Return the text of a file, or raise `UnreadableFile` with the cause.

    A model is only told that a file cannot be read, and may answer anyway. Call this first where that must
    fail the job. It blocks while a document is read, so async code should use `asyncio.to_thread`.

    Args:
        file: A file that was made from a `Path` or bytes. A URL is never fetched.
        partial: Accept a part of the text, as from a PDF with a blank or scanned page.
    """
    if not isinstance(file, File) or file.url:
        raise UsageError("`extract_text` takes a `File` that holds its content, such as `File(Path(...))`.")
    taken = (contents := Contents()).take(file)
    assert isinstance(taken, File)
    text, problem = text_of(taken, contents.texts), taken._problem
    if text and (partial or not problem):
        return text
    remedy = " To accept a part of its text, pass `partial=True`." if text else ""
    if NEEDS_EXTRA in problem:
        problem, remedy = NEEDS_EXTRA, f" {install_hint('documents')}"
    raise UnreadableFile(f"The file {taken._label} cannot be read. {problem or 'It has no text.'}{remedy}")
