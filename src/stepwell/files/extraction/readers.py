"""The program that reads one document from its standard input. It imports nothing of Stepwell.

It reports in lines of JSON as it goes, so that what it has read is kept if it is stopped.
"""

import csv
import faulthandler
import io
import json
import posixpath
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

_ROWS_IN_A_PIECE = 200
_ORPHAN_GRACE_SECONDS = 5


class Problem(Exception):
    """Its message says why there is no text, or no more of it."""


class PagesMissing(Problem):
    """The document was read to its end, but some of its pages gave nothing."""


def report(**facts: object) -> None:
    print(json.dumps(facts), flush=True)


def read_pdf(data: bytes) -> Iterator[str]:
    import pypdf

    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        # Many are encrypted only to forbid editing, and open with an empty password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise Problem("It needs a password.")
        report(pages=(count := len(reader.pages)))
        missing = 0
        for number, page in enumerate(reader.pages, 1):
            try:
                text = page.extract_text()
            except (MemoryError, pypdf.errors.DependencyError):
                raise
            except Exception:  # One damaged page must not cost the others.
                text = ""
            if text.strip():
                yield ("\n" if number - missing > 1 else "") + f"[Page {number}]\n{text}"
            else:
                missing += 1
    except pypdf.errors.DependencyError as error:
        raise ImportError(str(error)) from error
    if missing:
        raise PagesMissing(f"{missing} of its {count} page(s) gave no text, as if scanned, blank or damaged.")


def read_html(data: bytes) -> Iterator[str]:
    from bs4.dammit import EncodingDetector

    # Only an encoding that the page declares is used, since a wrong guess misreads in silence.
    data, marked = EncodingDetector.strip_byte_order_mark(data)
    encoding = marked or EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    try:
        # Browsers read this label as Windows' encoding, and pages rely on that.
        source = data.decode("cp1252" if encoding == "iso-8859-1" else encoding)
    except (UnicodeError, LookupError):
        raise Problem(f"It cannot be read as {encoding!r:.40}. Save it as UTF-8.") from None
    yield _markdown(source)


def _markdown(html: str) -> str:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "lxml")
    for tag in page.find_all(True):
        for name in ("src", "href"):
            if str(tag.get(name)).startswith("data:"):
                del tag[name]
    if page.title:
        page.title.name = "p"  # Otherwise it runs into the first words of the body.
    converter = MarkdownConverter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        table_infer_header=True,
        sup_symbol="^",  # Otherwise a power, or the mark of a footnote, reads as one more digit.
    )
    return str(converter.convert_soup(page))


def read_word(data: bytes) -> Iterator[str]:
    import mammoth

    converted = mammoth.convert_to_html(
        io.BytesIO(data),
        convert_image=mammoth.images.img_element(lambda image: {}),
        include_embedded_style_map=False,
        external_file_access=False,
    )
    yield _markdown(converted.value)


def read_excel(data: bytes) -> Iterator[str]:
    from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise Problem("It needs a password.") from None
    sheets = [about for about in book.sheets_metadata if about.typ == SheetTypeEnum.WorkSheet]
    shown = [about.name for about in sheets if about.visible == SheetVisibleEnum.Visible]
    members = _members_by_sheet(data)
    for name in shown:
        sheet = book.get_sheet_by_name(name)
        formulas = _unsaved_formulas(data, members[name]) if name in members else {}
        if sheet.height or formulas:
            yield f"[Sheet {name!r}]\n"
            filled = (row for row in _rows(sheet, formulas) if any(row))
            while piece := _csv(islice(filled, _ROWS_IN_A_PIECE)):
                yield piece
    if len(shown) < len(sheets):  # Whoever sends a workbook may not know what its hidden sheets hold.
        yield f"[{len(sheets) - len(shown)} hidden sheet(s) left out]\n"


def _members_by_sheet(data: bytes) -> dict[str, str]:
    """Where an `.xlsx` archive keeps each sheet. The binary formats save a value with every formula."""
    from lxml import etree  # type: ignore[import-untyped]

    if (
        not data.startswith(b"PK")
        or "xl/workbook.xml" not in (book := zipfile.ZipFile(io.BytesIO(data))).namelist()
    ):
        return {}
    parser = etree.XMLParser(resolve_entities=False)
    links = etree.fromstring(book.read("xl/_rels/workbook.xml.rels"), parser)
    targets = {x.get("Id"): posixpath.join("/xl", x.get("Target", "")) for x in links.iter("{*}Relationship")}
    found = {
        sheet.get("name"): posixpath.normpath(targets.get(value, "")).lstrip("/")
        for sheet in etree.fromstring(book.read("xl/workbook.xml"), parser).iter("{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id")
    }
    present = set(book.namelist())
    return {name: member for name, member in found.items() if member in present}


def _unsaved_formulas(data: bytes, member: str) -> dict[int, dict[int, str]]:
    """By row and column, from 0. Programs often write a formula and leave it to Excel to calculate."""
    from lxml import etree

    found: dict[int, dict[int, str]] = {}
    number = 0
    file = zipfile.ZipFile(io.BytesIO(data)).open(member)  # noqa: SIM115
    for _, row in etree.iterparse(file, tag="{*}row", resolve_entities=False):
        number = int(row.get("r") or number + 1)
        for formula in row.iter("{*}f"):
            cell = formula.getparent()
            value = cell.findtext("{*}v")
            if not value and (value is None or cell.get("t") != "str"):  # Empty text is a value too.
                letters = cell.get("r", "").rstrip("0123456789")
                column = sum((ord(x) - 64) * 26**power for power, x in enumerate(reversed(letters.upper())))
                # A cell that shares another's formula has no text of its own.
                text = f"[not calculated: ={formula.text}]" if formula.text else "[not calculated]"
                found.setdefault(number - 1, {})[column - 1 if letters else row.index(cell)] = text
        row.clear()
    return found


def _rows(sheet: Any, formulas: dict[int, dict[int, str]]) -> Iterator[list[str]]:
    """The library gives every row from the first, but only the columns that hold values."""
    rows = ([_cell(x) for x in row] for row in sheet.iter_rows(preserve_errors=True)) if sheet.height else ()
    if not formulas:
        yield from rows
        return
    first = sheet.start[1] if sheet.height else 0
    used = {column for row in formulas.values() for column in row} | {*range(first, first + sheet.width)}
    columns, number = range(min(used), max(used) + 1), -1
    for number, row in enumerate(rows):
        cells = dict(enumerate(row, first)) | formulas.get(number, {})
        yield [cells.get(column, "") for column in columns]
    for later in sorted(x for x in formulas if x > number):
        yield [formulas[later].get(column, "") for column in columns]


def _cell(value: object) -> str:
    if isinstance(value, float):
        # Excel shows 15 digits. A whole number is a float too, and may be an id that needs one more.
        return f"{value:.16g}" if value.is_integer() else f"{value:.15g}"
    return str(getattr(value, "value", value))  # An error has a `value`, such as #DIV/0!.


def _csv(rows: Iterable[list[str]]) -> str:
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_powerpoint(data: bytes) -> Iterator[str]:
    import pptx

    for number, slide in enumerate(pptx.Presentation(io.BytesIO(data)).slides, 1):
        texts = list(_texts_of_shapes(slide.shapes))
        notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
        if notes is not None and notes.text.strip():
            texts.append(f"[Notes] {notes.text}")
        if text := "\n".join(filter(None, map(str.strip, texts))):
            yield f"[Slide {number}]\n{text}\n".replace("\v", "\n")  # The library writes a line break so.


def _texts_of_shapes(shapes: Iterable[Any]) -> Iterator[str]:
    for shape in shapes:
        if hasattr(shape, "shapes"):
            yield from _texts_of_shapes(shape.shapes)
        elif shape.has_text_frame:
            yield shape.text_frame.text
        elif getattr(shape, "has_table", False):
            yield _csv([cell.text for cell in row.cells] for row in shape.table.rows)


Reader = Callable[[bytes], Iterator[str]]
_READERS: dict[str, Reader] = {"pdf": read_pdf, "html": read_html, "excel": read_excel}
_READERS_BY_FOLDER: dict[str, Reader] = {"word": read_word, "xl": read_excel, "ppt": read_powerpoint}


def _reader_of_zip(data: bytes, max_expanded_bytes: int) -> Reader:
    members = zipfile.ZipFile(io.BytesIO(data)).infolist()
    tops = {member.filename.partition("/")[0] for member in members}
    reader = next((reader for folder, reader in _READERS_BY_FOLDER.items() if folder in tops), None)
    if reader is None or "[Content_Types].xml" not in tops:
        raise Problem("No text can be read from a file of this kind.")
    if sum(member.file_size for member in members) > max_expanded_bytes:
        raise Problem(f"It is too large: it expands to more than {max_expanded_bytes:,} bytes.")
    return reader


def _limit_this_process(seconds: float, memory_bytes: int) -> None:
    # The parent kills this process when its time is up. This timer ends it if the parent has died.
    faulthandler.dump_traceback_later(seconds + _ORPHAN_GRACE_SECONDS, exit=True)
    if sys.platform != "win32":
        import resource

        for limit, value in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, memory_bytes)):
            with suppress(
                ValueError, OSError
            ):  # The limit is lower already, or the system has no such limit.
                resource.setrlimit(limit, (value, value))


def _report_text(pieces: Iterator[str], max_characters: int) -> None:
    room = max_characters
    for piece in pieces:
        # No store takes half of a surrogate pair, or a NUL.
        piece = piece.encode(errors="replace").decode().replace("\0", "")
        report(text=piece[:room])
        if (room := room - len(piece)) < 0:
            raise Problem(f"Its text is longer than {max_characters:,} characters.")
    if room == max_characters:
        raise Problem("It has no text.")


def main(job: dict[str, Any]) -> None:
    sys.path[:] = job["path"]
    _limit_this_process(job["seconds"], job["memory_bytes"])
    problem, is_whole = "", False
    try:
        data = sys.stdin.buffer.read()
        reader = _READERS.get(job["kind"]) or _reader_of_zip(data, job["expanded_bytes"])
        _report_text(reader(data), job["characters"])
        is_whole = True
    except Problem as error:
        problem, is_whole = str(error), isinstance(error, PagesMissing)
    except ImportError as error:
        report(missing=str(error))
    except MemoryError:
        problem = "It is too large for the limit on memory."
    except RecursionError:
        problem = "It is nested too deeply."
    except KeyboardInterrupt:
        problem = "Reading it was interrupted."
    except BaseException:  # A panic in a library that is written in Rust is not an `Exception`.
        problem = "It is damaged."
    report(problem=problem, is_whole=is_whole)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
