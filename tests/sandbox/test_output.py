import re

from hypothesis import given
from hypothesis import strategies as st

from pepe.sandbox.output import Output


@given(st.text("aé漢🙂", max_size=60), st.integers(1, 50))
def test_any_split_gives_whole_characters_and_a_true_count(text, size):
    data = text.encode()
    output = Output(limit=40)
    for start in range(0, len(data), size):
        output.add(data[start : start + size])
    if len(data) <= 40:
        assert output.text() == text
    else:
        head, count, tail = re.fullmatch(r"(.+)\n\[… (\d+) bytes left out …\]\n(.+)", output.text()).groups()
        assert text.startswith(head)
        assert text.endswith(tail)
        assert 34 <= len((head + tail).encode()) == len(data) - int(count) <= 40
