from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.models.wire.sse import Event, EventParser, EventTooLarge

TOKENS = [
    b"data",
    b"event",
    b":",
    b" ",
    b"\r",
    b"\n",
    b"\n\n",
    b"\xef\xbb\xbf",
    "é😀".encode(),
    b"\xff",
    b"x",
]
streams = st.lists(st.sampled_from([*TOKENS, b"data: a\n", b"\r\n"]), max_size=60).map(b"".join)
cuts = st.lists(st.integers(0, 200), max_size=40)


def parse(*pieces, limit=1000):
    parser, events = EventParser(limit), []
    try:
        for piece in pieces:
            for event in parser.feed(piece):
                events.append(event)
    except EventTooLarge:
        events.append("too large")
    return events


def split(data, positions):
    return [data[start:end] for start, end in pairwise([0, *sorted(positions), None])]


@given(streams, cuts, st.sampled_from([12, 1000]))
def test_any_split_of_the_bytes_gives_the_same_events(data, positions, limit):
    whole = parse(data, limit=limit)
    assert parse(*split(data, positions), limit=limit) == whole
    assert parse(*split(data, range(len(data))), limit=limit) == whole


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r"), max_size=30), max_size=5),
    st.sampled_from(["\n", "\r", "\r\n"]),
    cuts,
)
def test_any_text_survives_the_trip(texts, ending, positions):
    wire = "".join("".join(f"data: {line}{ending}" for line in text.split("\n")) + ending for text in texts)
    assert parse(*split(wire.encode(), positions)) == [Event("message", text) for text in texts]


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        (b"data:a\n\ndata:  b\n\n", [("message", "a"), ("message", " b")]),
        (b"data\n\ndata\ndata\n\n", [("message", ""), ("message", "\n")]),
        (b": ping\n\nid: 1\nretry: 5\nData: no\n\n", []),
        (b"event: error\ndata: a\n\ndata: b\n\n", [("error", "a"), ("message", "b")]),
        (b"event: lost\n\ndata: a\n\n", [("message", "a")]),
        (b"\xef\xbb\xbfdata: a\n\n\xef\xbb\xbfdata: b\n\n", [("message", "a")]),
        ("data: a\u2028b\x85\x0b\x0cc\n\n".encode(), [("message", "a\u2028b\x85\x0b\x0cc")]),
        (b"data: \xff\n\n", [("message", "\ufffd")]),
        (b"data: cut off\n", []),
    ],
)
def test_follows_the_standard(wire, events):
    assert parse(wire) == events


@pytest.mark.parametrize("wire", [b"x" * 1001, b"data: x\n" * 200, b"data\n" * 300])
def test_an_event_over_the_limit_is_refused_before_it_ends(wire):
    assert parse(wire) == ["too large"]


def test_the_limit_is_for_each_event():
    assert len(parse(b": ping\ndata: x\n\n" * 1000)) == 1000
