"""The small files that the probes send. They are made here, so that the package ships no data."""

import io
import struct
import zlib

from stepwell.kernel.format.files import File

_SIDE_PIXELS = 128
_YELLOW = b"\xff\xff\x00"


def yellow_square() -> File:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = struct.pack(">IIBBBBB", _SIDE_PIXELS, _SIDE_PIXELS, 8, 2, 0, 0, 0)
    rows = zlib.compress((b"\0" + _YELLOW * _SIDE_PIXELS) * _SIDE_PIXELS)
    chunks = map(chunk, (b"IHDR" + header, b"IDAT" + rows, b"IEND"))
    return File(b"\x89PNG\r\n\x1a\n" + b"".join(chunks), name="square.png")


def pdf_saying(sentence: str) -> File:
    from pypdf import PdfWriter
    from pypdf.generic import ContentStream, DictionaryObject, NameObject

    writer = PdfWriter()
    page = writer.add_blank_page(400, 100)
    names = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    font = DictionaryObject({NameObject(key): NameObject(value) for key, value in names.items()})
    fonts = DictionaryObject({NameObject("/F1"): font})
    page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): fonts})
    drawing = ContentStream(None, writer)
    drawing.set_data(f"BT /F1 14 Tf 20 50 Td ({sentence}) Tj ET".encode())
    page.replace_contents(drawing)
    writer.write(written := io.BytesIO())
    return File(written.getvalue(), name="notice.pdf")
