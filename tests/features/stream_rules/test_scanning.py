"""However a text is cut, the scanners do what a plain reading of the whole text would."""

import json
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell import StreamRule
from stepwell.runtime.performers.stream_rules.json_scanning import JsonReader
from stepwell.runtime.performers.stream_rules.scanning import BLOCKING, PlainReader, Scanner

PATTERNS = [r"a{1,4}", r"ab|abab", r"b.{0,3}?c", r"\bab\b", r"(?<=c)a", r"a(?!b)", r"c$", r"^a", r'["\\\n]a?']


def as_pattern(pattern):
    return re.compile(pattern), re.compile(pattern)


MATCHERS = st.one_of(
    st.text('abc "\\\né😀', min_size=1, max_size=3).map(lambda text: (text, re.compile(re.escape(text)))),
    st.sampled_from(PATTERNS).map(as_pattern),
    st.sampled_from(PATTERNS[:4]).map(lambda pattern: (re.compile(pattern).search, re.compile(pattern))),
)
ACTIONS = st.sampled_from(["mask", "mask", "report", "pause", "stop"])
RULES = st.lists(st.tuples(MATCHERS, ACTIONS, st.integers(6, 9)), min_size=1, max_size=4)
TEXTS = st.lists(st.sampled_from([*'aabbc  "\\\né😀', "ab", "x" * 11]), max_size=40).map("".join)
CUTS = st.one_of(st.lists(st.integers(0, 120), max_size=30), st.just(range(400)))


def declared(drawn):
    return [
        StreamRule(match, action, window=window, replacement=f'<"{number}>')
        for number, ((match, _), action, window) in enumerate(drawn)
    ]


def reference(drawn, text):
    """The masked text, each firing, and the text before the first match that blocks."""
    hits = sorted(
        (*found.span(), number)
        for number, ((_, pattern), _, _) in enumerate(drawn)
        for found in pattern.finditer(text)
    )
    masks = [hit for hit in hits if drawn[hit[2]][1] == "mask"]
    cells = list(text)
    for start, end, _ in masks:
        cells[start:end] = [""] * (end - start)
    for index, (start, _, number) in enumerate(masks):
        if all(end <= start for _, end, _ in masks[:index]):
            cells[start] = f'<"{number}>'
    blocking = next((start for start, _, number in hits if drawn[number][1] in BLOCKING), None)
    firings = [(number, "".join(cells[start:end])) for start, end, number in hits]
    return "".join(cells), firings, None if blocking is None else "".join(cells[:blocking])


def scanned(rules, text, cuts, reader=PlainReader):
    firings = []
    scanner = Scanner(rules, lambda *firing: firings.append(firing), reader)
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    output = "".join(scanner.feed(text[start:end]) for start, end in pairwise(edges))
    output += scanner.feed("", is_last=True)
    return output, firings, None if scanner.blocked_at is None else output[: scanner.blocked_at]


@settings(max_examples=400)
@given(RULES, TEXTS, CUTS)
def test_any_split_gives_the_text_and_the_firings_of_the_whole(drawn, text, cuts):
    assert scanned(declared(drawn), text, cuts) == reference(drawn, text)


NO_NESTED_JSON = TEXTS.filter(lambda text: not text.lstrip().startswith(('"', "{", "[")))


@settings(max_examples=200)
@given(RULES, st.lists(NO_NESTED_JSON, max_size=3), CUTS, st.booleans())
def test_any_split_of_json_gives_each_string_as_if_it_stood_alone(drawn, values, cuts, is_ascii):
    text = json.dumps({"k": values, "n": [1.5, None]}, ensure_ascii=is_ascii)
    output, firings, shown = scanned(declared(drawn), text, cuts, JsonReader)
    expected = [reference(drawn, value) for value in values]
    assert json.loads(output) == {"k": [masked for masked, _, _ in expected], "n": [1.5, None]}
    assert firings == [firing for _, fired, _ in expected for firing in fired]
    assert (output, firings, shown) == scanned(declared(drawn), text, (), JsonReader)


@given(RULES, st.text('{}[]":,\\ud83eab \n', max_size=40), CUTS)
def test_broken_json_is_scanned_the_same_however_it_is_split(drawn, rest, cuts):
    rules, text = declared(drawn), "{" + rest
    assert scanned(rules, text, cuts, JsonReader) == scanned(rules, text, (), JsonReader)


AROUND = st.lists(
    st.sampled_from([*'{}[]":,\\ \n1', "```json", "```", "<think>", "</think>", "so", '{"k', '["']),
    max_size=8,
).map("".join)
NAME = 'Müller, "Zoë" 😀'
SHAPES = st.sampled_from([NAME, [NAME], [1, NAME], {"k": NAME}, {NAME: 1}, {"k": json.dumps({"k": [NAME]})}])


@settings(max_examples=300)
@given(AROUND, SHAPES, AROUND, CUTS)
def test_no_words_around_json_hide_an_escaped_match(before, value, after, cuts):
    written = json.dumps(value)
    rules = [StreamRule(NAME, "mask", replacement='<">')]
    output, firings, _ = scanned(rules, f"{before} {written}{after}", cuts, JsonReader)
    escaped_twice = json.dumps(json.dumps(NAME)[1:-1])[1:-1]
    masked = written.replace(json.dumps(NAME)[1:-1], '<\\">').replace(escaped_twice, '<\\\\\\">')
    assert (output, firings) == (f"{before} {masked}{after}", [(0, '<">')])


@pytest.mark.parametrize(
    "frame", ["%s", "```json\n%s\n```", "Here: %s. Done.", '<think>A 5" nail, {or} [two]?</think>%s']
)
@pytest.mark.parametrize("cuts", [(), range(200)], ids=["whole", "streamed"])
def test_a_mask_leaves_valid_json_wherever_it_stands(frame, cuts):
    rules = [StreamRule(re.compile(r"sk-\S+"), "mask"), StreamRule(re.compile(r"^\d{12}"), "mask")]
    output = scanned(rules, frame % '[{"a":"sk-1","b":4111111111111111}]', cuts, JsonReader)[0]
    assert output == frame % '[{"a":"[masked]","b":"[masked]1111"}]'


@pytest.mark.parametrize("secret", ['say "so" now', "[[draft]]", r"C:\new\table", "{name}, [1, 2]"])
def test_words_that_are_not_json_are_still_read_as_written(secret):
    assert (
        scanned([StreamRule(secret, "mask")], f"{secret} it is", range(99), JsonReader)[0] == "[masked] it is"
    )


def test_json_inside_a_string_is_also_read_as_the_text_that_it_is():
    rule = StreamRule(re.compile(r'"pin": "\d+"'), "stop")
    assert scanned([rule], json.dumps({"file": '{"pin": "12"}'}), (), JsonReader)[1] == [(0, '"pin": "12"')]


@pytest.mark.parametrize("frame", ["%s", "```json\n%s\n```", "It is %s."])
def test_a_text_that_is_cut_anywhere_and_continued_is_masked_as_if_whole(frame):
    rules = [StreamRule(re.compile("(?<=Dr )Zoë Müller"), "mask", window=14)]
    text = frame % json.dumps({"a": "x" * 20, "name": "Dr Zoë Müller, who is in all week"})
    for cut in range(len(text)):
        earlier = Scanner(rules, lambda *_: None, JsonReader).feed(text[:cut])
        rest = text[len(earlier) :] if "[masked]" not in earlier else text[len(earlier) + 12 :]
        output = Scanner(rules, lambda *_: None, JsonReader, earlier).feed(rest, is_last=True)
        assert earlier + output == text.replace(r"Zo\u00eb M\u00fcller", "[masked]")


def test_a_match_that_began_in_the_earlier_text_fires_and_one_that_ended_there_does_not():
    firings = []
    scanner = Scanner([StreamRule("secret", "pause")], lambda *x: firings.append(x), earlier="secret sec")
    assert (scanner.feed("ret.", is_last=True), firings, scanner.blocked_at) == ("ret.", [(0, "ret")], 0)


@given(TEXTS, CUTS)
def test_a_function_that_only_says_yes_fires_once_for_each_occurrence(text, cuts):
    rule = StreamRule(lambda seen: "ab" in seen, "report", window=4)
    assert scanned([rule], text, cuts) == (text, [(0, "ab")] * text.count("ab"), None)


def test_a_function_does_not_take_a_cut_for_the_start_of_a_word():
    rule = StreamRule(re.compile(r"\bcat\b").search, "report", window=8)
    assert scanned([rule], "a long concat and then a cat.", range(99))[1] == [(0, "cat")]


def test_a_literal_holds_back_only_what_could_begin_it():
    scanner = Scanner([StreamRule("secret", "mask")], lambda *_: None)
    pieces = ["a sec", "ond se", "cret", "!"]
    assert [scanner.feed(piece) for piece in pieces] == ["a ", "second ", "[masked]", "!"]


def test_a_match_that_keeps_growing_is_masked_whole():
    rule = StreamRule(re.compile(r"sk-\w+"), "mask", window=8)
    assert scanned([rule], f"a sk-{'x' * 300} b", range(400))[:2] == ("a [masked] b", [(0, "[masked]")])


def test_a_match_that_never_ends_still_stops_the_stream():
    scanner = Scanner([StreamRule(re.compile(r"(.)\1{9,}"), "stop", window=16)], lambda *_: None)
    for piece in "Well" + "!" * 40:
        scanner.feed(piece)
    assert scanner.blocked_at == len("Well")


@pytest.mark.parametrize("size", [3, 10**9], ids=["streamed", "whole"])
@pytest.mark.parametrize("unit", ["plain words ", "a sk-1 ", "sk-"], ids=["none", "many", "endless"])
def test_the_characters_looked_at_grow_in_step_with_the_stream(unit, size):
    def work(length):
        looked_at = []

        def find(text):
            looked_at.append(len(text))
            return re.search(r"sk-\S+", text)

        text = unit * (length // len(unit))
        scanned([StreamRule(find, "mask", window=16)], text, range(0, len(text), size))
        return sum(looked_at)

    assert work(16_000) <= 10 * work(2_000)
