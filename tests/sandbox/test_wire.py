import struct
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.sandbox.command import Command
from pepe.sandbox.docker.wire import STDERR, STDOUT, BrokenReply, Exchange, Frames


def frame(stream, payload):
    return struct.pack(">B3xI", stream, len(payload)) + payload


def exchange(*argv):
    return Exchange(Command("program", argv, {}, 1000), Path("/work"))


def receive(exchange, data, size=1 << 20):
    frames = Frames()
    for start in range(0, len(data), size):
        assert exchange.status is None
        for stream, payload in frames.feed(data[start : start + size]):
            exchange.receive(stream, payload)


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("ending_first", [False, True])
def test_a_reply_is_over_when_both_streams_are(size, ending_first):
    asked = exchange()
    output = frame(STDOUT, b"caf\xc3") + frame(STDOUT, b"\xa9" + asked.mark[:9]) + frame(STDOUT, asked.mark[9:])
    ending = frame(STDERR, b"status 3\n") + frame(STDERR, b"end\n")
    receive(asked, ending + output if ending_first else output + ending, size)
    assert (asked.status, asked.finish()) == (3, "café")


def test_another_commands_mark_is_only_output():
    asked, other = exchange(), exchange()
    receive(asked, frame(STDOUT, other.mark) + frame(STDERR, b"status 0\nend\n"))
    assert (asked.status, asked.finish()) == (None, other.mark.decode())


@pytest.mark.parametrize(
    "data",
    [
        frame(3, b"x"),
        b"HTTP/1.1 500",
        struct.pack(">B3xI", STDOUT, 2**31),
        frame(STDERR, b"status x\nend\n"),
        frame(STDERR, b"status 0\nstatus 1\n"),
    ],
)
def test_a_malformed_reply_is_refused(data):
    with pytest.raises(BrokenReply):
        receive(exchange(), data)


@pytest.mark.slow
@given(st.lists(st.text(st.sampled_from("'\"\\$`\n\r\t ;#*~!\x01\x81é漢a"))))
def test_a_shell_reads_back_the_very_arguments(argv):
    reader = """pepe_newline='\n'; pepe_run() { shift 3; printf '%s\\0' "$@"; }; IFS= read -r line; eval "$line" """
    output = subprocess.check_output(["/bin/sh", "-c", reader], input=exchange(*argv).request)
    assert output.decode().split("\0") == ["program", *argv, ""]
