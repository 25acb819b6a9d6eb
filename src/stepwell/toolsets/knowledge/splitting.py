"""Splits a document into passages, by its headings and paragraphs.

Only headings and code fences matter here, so the lines are scanned once. A Markdown parser would build all
of a document's tokens before `MAX_PASSAGES` could stop it, which can take hundreds of bytes for each byte.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_PASSAGE_CHARACTERS = 1500
MAX_HEADING_CHARACTERS = 120
MARKDOWN_SUFFIXES = (".md", ".markdown", ".mdx")
SUFFIXES = (*MARKDOWN_SUFFIXES, ".txt", ".text", ".rst")

_HEADING = re.compile(r" {0,3}(#{1,6})[ \t\xa0\u3000](.*)")
_UNDERLINE = re.compile(r" {0,3}(={3,}|-{3,})\s*")
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})")
_LIST_OR_TABLE = re.compile(r"\s*(?:[-*+]\s|[>|])")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n[\w-]+:.*?\n---[ \t]*$", re.S | re.M)
_SENTENCE_THEN_WORD_END = (re.compile(r".*(?:[.!?]\s|[。\uff01\uff1f])", re.S), re.compile(r".*\s", re.S))


class Passage(NamedTuple):
    file: str
    heading: str
    """The passage's heading, after the headings above it, as in `Refunds > Abroad`."""
    first_line: int
    last_line: int
    text: str

    @property
    def source(self) -> str:
        first, last = self.first_line, self.last_line
        lines = f"line {first}" if first == last else f"lines {first}-{last}"
        return ", ".join(filter(None, (self.file, self.heading, lines)))


class _Block(NamedTuple):
    """A paragraph, a piece of fenced code or a heading, which takes up `lines[start:end]`."""

    start: int
    end: int
    level: int = 0
    """A heading's level, from 1 to 6. It is 0 for any other block."""
    title: str = ""


def split(file: str, text: str) -> Iterator[Passage]:
    lines = [line.rstrip() for line in text.split("\n")]
    front_matter = _FRONT_MATTER.match(text)
    body_start = front_matter[0].count("\n") + 1 if front_matter else 0
    blocks = _blocks(lines, body_start, is_markdown=file.lower().endswith(MARKDOWN_SUFFIXES))
    for heading, section in _sections(blocks):
        for start, end in _passage_ranges(lines, section):
            for piece in _cut_long_line("\n".join(lines[start:end])):
                yield Passage(file, heading, start + 1, end, piece)


def _blocks(lines: list[str], body_start: int, is_markdown: bool) -> Iterator[_Block]:
    if body_start:
        yield _Block(0, body_start)
    start, fence = body_start, ""
    for number in range(body_start, len(lines)):
        line = lines[number]
        if fence:
            if line.lstrip().startswith(fence) and not line.lstrip().strip(fence[0]):
                fence = ""
        elif is_markdown and (opening := _FENCE.match(line)):
            fence = opening[1]
        elif (heading := is_markdown and _HEADING.match(line)) or not line:
            if start < number:
                yield _Block(start, number)
            if heading:
                unclosed = heading[2].rstrip("#")
                title = unclosed if unclosed.endswith(" ") else heading[2]
                yield _Block(number, number + 1, len(heading[1]), title)
            start = number + 1
        elif number == start + 1 and _UNDERLINE.fullmatch(line) and not _LIST_OR_TABLE.match(lines[start]):
            yield _Block(start, number + 1, 1 if "=" in line else 2, lines[start])
            start = number + 1
    if start < len(lines):
        yield _Block(start, len(lines))


def _sections(blocks: Iterator[_Block]) -> Iterator[tuple[str, list[_Block]]]:
    titles: dict[int, str] = {}
    section: list[_Block] = []
    for block in blocks:
        if block.level:
            # A heading with only subheadings under it goes with the first of them.
            if section and not 0 < section[-1].level < block.level:
                yield " > ".join(titles.values()), section
                section = []
            titles = {level: title for level, title in titles.items() if level < block.level}
            titles[block.level] = " ".join(block.title.split())[:MAX_HEADING_CHARACTERS]
        section.append(block)
    yield " > ".join(titles.values()), section


def _passage_ranges(lines: list[str], section: list[_Block]) -> Iterator[tuple[int, int]]:
    """Groups as many whole paragraphs as fit in a passage, or whole lines if a paragraph is too long."""

    def size(start: int, end: int) -> int:
        return sum(map(len, lines[start:end])) + end - start

    spans: list[tuple[int, int]] = []
    for start, end, _, _ in section:
        if size(start, end) <= MAX_PASSAGE_CHARACTERS and lines[end - 1]:
            spans.append((start, end))
        else:
            spans += [(number, number + 1) for number in range(start, end) if lines[number]]
    first = last = used_characters = 0
    for start, end in spans:
        if used_characters and used_characters + size(last, end) > MAX_PASSAGE_CHARACTERS:
            yield first, last
            used_characters = 0
        if not used_characters:
            first = last = start
        used_characters, last = used_characters + size(last, end), end
    if used_characters:
        yield first, last


def _cut_long_line(text: str) -> Iterator[str]:
    """Cuts a line that is too long for one passage, after a sentence or else after a word."""
    start = 0
    while len(text) - start > MAX_PASSAGE_CHARACTERS:
        middle, end = start + MAX_PASSAGE_CHARACTERS // 2, start + MAX_PASSAGE_CHARACTERS
        end = next(
            (
                found.end()
                for pattern in _SENTENCE_THEN_WORD_END
                if (found := pattern.match(text, middle, end))
            ),
            end,
        )
        if piece := text[start:end].strip():
            yield piece
        start = end
    yield text[start:]
