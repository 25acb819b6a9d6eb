"""A model that cannot take a document gets its text, or a note with the cause, and the work is bounded."""

import asyncio
import io
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pptx
import pypdf
import pytest
import xlsxwriter

from stepwell import Agent, File, Message
from stepwell.errors import install_hint
from stepwell.files import storing
from stepwell.files.extraction import process
from stepwell.files.extraction.text import extract
from stepwell.testing import call
from tests.support.agents import Script
from tests.support.documents import docx, pdf, zipped

OLD_OFFICE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(storing, "_latest", {})


def read(data, name=""):
    return extract(data, File(data, name).media_type, process.Allowance())


async def shown(*files):
    model = Script("Done.")
    await Agent(model).run(Message.user("Read.", *files))
    return model.requests[0].messages[0].text


def words(text):
    return f"<w:r><w:t xml:space='preserve'>{text}</w:t></w:r>"


def xlsx(fill):
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        fill(book)
    return buffer.getvalue()


def encrypted(password, algorithm):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("The rent is 900.")))
    writer.encrypt(password, "the owner's", algorithm=algorithm)
    writer.write(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def in_place_of(tmp_path, monkeypatch):
    """Puts a module of our own before an installed library, where the child process will find it."""
    monkeypatch.syspath_prepend(tmp_path)
    return lambda library, source: (tmp_path / f"{library}.py").write_text(source)


def test_a_word_file_keeps_its_tables_footnotes_and_accepted_changes():
    changed = f"<w:del><w:r><w:delText>800</w:delText></w:r></w:del><w:ins>{words(900)}</w:ins>"
    cells = "".join(f"<w:tc><w:p>{words(text)}</w:p></w:tc>" for text in ("Größe", "unit_id"))
    body = (
        f"<w:p>{words('The rent is ')}{changed}<w:r><w:footnoteReference w:id='1'/></w:r></w:p>"
        f"<w:sdt><w:sdtContent><w:p>{words('Filled in.')}</w:p></w:sdtContent></w:sdt>"
        f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>"
    )
    text, _, problem, _ = read(docx(body, footnote="Without heating."))
    assert text.startswith("The rent is 900^") and not problem
    assert all(part in text for part in ("Filled in.", "| Größe | unit_id |", "Without heating."))


async def test_a_spreadsheet_from_a_tool_is_a_table_for_each_sheet():
    def fill(book):
        sheet = book.add_worksheet("Sales")
        sheet.write_row("A1", ["Tea, green", 3, 0.1 + 0.2, date(2024, 2, 1), True, 0, 1234567890123456])
        sheet.write_formula("A3", "=B1*2", None, 6)
        sheet.write_formula("C3", "=1/0", None, "#DIV/0!")
        book.add_worksheet("Empty")
        (hidden := book.add_worksheet("Old")).write("A1", "007")
        hidden.hide()

    def report():
        return File(xlsx(fill), name="sales.xlsx")

    model = Script(call("report"), "Done.")
    await Agent(model, tools=[report]).run("Go.")
    assert model.told[0].splitlines()[-6:-2] == [
        "[Sheet 'Sales']",
        '"Tea, green",3,0.3,2024-02-01,True,0,1234567890123456',
        "6,,#DIV/0!,,,,",
        "[1 hidden sheet(s) left out]",
    ]


def test_a_formula_with_no_saved_value_is_shown_in_its_place():
    def fill(book):
        sheet = book.add_worksheet("Sums")
        sheet.write_row("C3", [1, 2])
        sheet.write_formula("B3", "=C3-D3", None, "")
        sheet.write_formula("D5", "=SUM(C3:D3)", None, "")
        book.add_worksheet("Only").write_formula("B2", "=1+1", None, "")

    assert read(xlsx(fill), "sums.xlsx").text.splitlines() == [
        "[Sheet 'Sums']",
        "[not calculated: =C3-D3],1,2",
        ",,[not calculated: =SUM(C3:D3)]",
        "[Sheet 'Only']",
        "[not calculated: =1+1]",
    ]


def test_slides_keep_their_groups_tables_and_notes():
    deck, box = pptx.Presentation(), (0, 0, 99, 99)
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text = "Plan\vfor May"
    slide.shapes.add_group_shape().shapes.add_textbox(*box).text = "Grouped"
    slide.shapes.add_table(1, 2, *box).table.cell(0, 1).text = "Cell"
    slide.notes_slide.notes_text_frame.text = "Speak slowly."
    deck.save(buffer := io.BytesIO())
    assert read(buffer.getvalue()).text == "[Slide 2]\nPlan\nfor May\nGrouped\n,Cell\n[Notes] Speak slowly.\n"


def test_a_page_is_markdown_in_the_encoding_that_it_declares():
    page = (
        "<meta charset=ISO-8859-1><title>Menu</title><style>p{}</style><script>go()</script><h1>Café</h1>"
        "<ul><li>9 €<li><a href='/map'>Map</a></ul><img alt=Logo src='data:image/png;base64,AAAA'>"
    )
    found = read(page.encode("cp1252"), "menu.html")
    assert found.text == "Menu\n\n# Café\n\n* 9 €\n* [Map](/map)\n\n![Logo]()"


@pytest.mark.parametrize("algorithm", ["RC4-128", "AES-256-R5"])
def test_a_pdf_with_an_empty_password_is_read(algorithm):
    assert read(encrypted("", algorithm)) == process.Extracted("[Page 1]\nThe rent is 900.", 1)


async def test_a_flawed_pdf_gives_what_it_has_with_one_warning_and_none_from_its_reader(caplog, capfd):
    text = await shown(File(pdf("", "Second.").replace(b"startxref\n", b"startxref\n1")))
    assert "1 of its 2 page(s) gave no text, as if scanned, blank or damaged.]\n[Page 2]\nSecond." in text
    assert ([record.name for record in caplog.records], capfd.readouterr().err) == (["stepwell"], "")


def test_text_with_the_type_of_a_spreadsheet_is_read_as_text():
    """Browsers on Windows give a CSV file this type."""
    assert extract(b"a,b\r\n", "application/vnd.ms-excel", process.Allowance()).text == "a,b\n"


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("locked.pdf", lambda: encrypted("secret", "RC4-128"), "needs a password"),
        ("locked.docx", lambda: OLD_OFFICE + "EncryptedPackage".encode("utf-16-le"), "needs a password"),
        ("old.doc", lambda: OLD_OFFICE, "Save it as .docx"),
        ("cut.xls", lambda: OLD_OFFICE, "damaged"),
        ("cut.docx", lambda: docx("")[:-30], "damaged"),
        ("blank.docx", lambda: docx(""), "has no text"),
        ("other.zip", lambda: zipped({"word/list.txt": "a"}), "of this kind"),
        ("legacy.csv", lambda: "a\nCafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("legacy.html", lambda: "<p>Café".encode("cp1252"), "Save it as UTF-8"),
        ("unmarked.txt", lambda: "Tea".encode("utf-16-le"), "UTF-16 with no byte order mark"),
    ],
)
def test_what_cannot_be_read_gets_a_note_with_the_cause(name, make, cause):
    found = read(make(), name)
    assert not found.text and cause in found.problem


async def test_without_the_extra_the_note_names_it_and_the_log_says_how_to_install_it(in_place_of, caplog):
    for library in ("mammoth", "bs4", "cryptography", "Crypto"):
        in_place_of(library, "raise ImportError('It is not installed.')")
    text = await shown(File(docx("")), File(b"<p>Hi</p>", "a.html"), File(encrypted("", "AES-128")))
    assert text.count("`documents` extra") == 3 and "pip install" not in text
    assert caplog.text.count(install_hint("documents")) == 3
    assert "its HTML source.]\n<p>Hi</p>" in text


def test_a_long_text_is_cut(monkeypatch):
    monkeypatch.setattr(process, "MAX_CHARACTERS", 2000)
    found = read(xlsx(lambda book: book.add_worksheet("A").write_column("A1", range(1000))))
    assert len(found.text) == 2000 and "\n199\n200\n" in found.text
    assert found.problem == "Its text is longer than 2,000 characters. Only its start is here."


def test_a_zip_that_expands_too_much_is_not_opened(monkeypatch):
    monkeypatch.setattr(process, "MAX_EXPANDED_BYTES", 100_000)
    assert "expands to more than 100,000 bytes" in read(docx("<w:p/>" * 20_000)).problem


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux is known to enforce the limit on memory.")
def test_a_document_that_needs_too_much_memory_is_given_up(in_place_of):
    def fill(book):
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write("CV1000000", 2)

    assert "limit on memory" in read(xlsx(fill)).problem
    in_place_of("pypdf", f"bytes({process.MAX_MEMORY_BYTES})")
    assert read(pdf("Hi")).problem == "It is too large for the limit on memory."


HANGING_ON_PAGE_TWO = """
import time, types
pages = [types.SimpleNamespace(extract_text=read) for read in (lambda: "First.", lambda: time.sleep(600))]
PdfReader = lambda file: types.SimpleNamespace(is_encrypted=False, pages=pages)
"""


async def test_a_parser_that_hangs_is_stopped_and_what_it_read_is_kept(in_place_of, monkeypatch):
    in_place_of("pypdf", HANGING_ON_PAGE_TWO)
    monkeypatch.setattr(process, "MAX_SECONDS", 3)
    assert "stopped after 3 seconds. Only its start is here.]\n[Page 1]\nFirst." in await shown(File(pdf("")))


def test_a_reader_that_nobody_stops_ends_by_itself(in_place_of):
    in_place_of("pypdf", HANGING_ON_PAGE_TWO)
    # Its time is all but up from the start, so that the test does not wait for the grace.
    job = {"kind": "pdf", "path": sys.path, "seconds": -4.9, "memory_bytes": 10**9, "characters": 99}
    ended = subprocess.run(
        [sys.executable, process._READERS, json.dumps(job)], input=b"", capture_output=True
    )
    assert ended.returncode == 1 and b"Timeout" in ended.stderr


def test_a_reader_gets_no_keys(in_place_of, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    in_place_of("mammoth", "import os; raise ImportError if 'OPENAI_API_KEY' in os.environ else MemoryError")
    assert "memory" in read(docx("")).problem


async def test_the_documents_of_a_request_share_a_limit_and_one_left_out_can_be_sent_again(monkeypatch):
    monkeypatch.setattr(process, "MAX_TOTAL_CHARACTERS", 4)
    first, second = (File(f"<p>{text}</p>".encode(), "a.html") for text in ("Rent", "Fees"))
    assert (await shown(first, second)).count("Too many documents came at once") == 1
    assert "follows.]\nFees\n" in await shown(second)


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [(process, "_turns", threading.Semaphore(0), "Too many"), (sys, "executable", "", "not be started")],
)
def test_a_reader_that_cannot_start_gives_a_note(monkeypatch, module, name, value, cause):
    monkeypatch.setattr(process, "MAX_TOTAL_SECONDS", 0.5)
    monkeypatch.setattr(module, name, value)
    found = read(pdf("Hi"))
    assert cause in found.problem and found.is_worth_retrying


async def test_a_slow_document_holds_up_no_other_work(monkeypatch):
    loop, entered, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    loop.set_default_executor(ThreadPoolExecutor(1))

    def slow(*job):
        loop.call_soon_threadsafe(entered.set)
        release.wait()
        return process.Extracted("Slow.")

    monkeypatch.setattr(process, "_read", slow)
    sending = asyncio.create_task(shown(File(pdf("One"))))
    await entered.wait()
    try:
        assert "Quick." in await shown(File(b"Quick."))
    finally:
        release.set()
    assert "Slow." in await sending
