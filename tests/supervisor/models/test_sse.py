from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.models.sse import EventParser, ServerEvent

line = st.text(st.sampled_from("ab :{}é語😀\u2028\u2029\x85\x0b\x0c\x1c"), max_size=8)


def parse(*chunks):
    parser = EventParser()
    return [*(event for chunk in chunks for event in parser.feed(chunk)), *parser.end()]


@given(
    events=st.lists(st.lists(line, min_size=1, max_size=3), max_size=5),
    ending=st.sampled_from(["\n", "\r", "\r\n"]),
    bom=st.sampled_from(["", "\ufeff"]),
    cuts=st.lists(st.integers(0, 300)),
)
def test_events_do_not_depend_on_where_chunks_are_cut(events, ending, bom, cuts):
    lines = [text for event in events for text in (*(f"data: {part}" for part in event), ": comment", "")]
    data = (bom + "".join(text + ending for text in lines)).encode()
    expected = [ServerEvent("", "\n".join(event)) for event in events]

    assert parse(data) == expected
    assert parse(*(data[at : at + 1] for at in range(len(data)))) == expected
    assert parse(*(data[start:end] for start, end in pairwise([0, *sorted(cuts), None]))) == expected


@given(
    st.lists(
        st.sampled_from(
            [b"data:", b"data: x\n\n", b"data: ", b"event:", b"\r", b"\n", b" ", b"x", b"\xff", b"\xe2\x80"]
        )
    )
)
def test_any_bytes_give_the_same_events_whole_as_in_pieces(pieces):
    assert parse(*pieces) == parse(b"".join(pieces))


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"data:tight\n\n", [("", "tight")]),
        (b"data: last", [("", "last")]),
        (b"id: 1\nretry: 5\n\n", []),
        (b"event: error\ndata: x\n\ndata: y\n\n", [("error", "x"), ("", "y")]),
        (b"error: x\n\n", [("error", "x")]),
    ],
)
def test_fields(data, expected):
    assert parse(data) == [ServerEvent(*event) for event in expected]
