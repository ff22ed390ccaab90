"""Which user holds the other end of a loopback connection. Linux tells, through sock_diag(7)."""

import socket
import struct
import sys
from ipaddress import ip_address

KNOWN_HERE = sys.platform == "linux"

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_REQUEST = 1
_ALL = 0xFFFFFFFF
_LISTEN = 10
_HEADER = struct.Struct("=IHHII")
_ANSWER = struct.Struct("=xB62xII")
"""Of an inet_diag_msg: its state, user and inode."""


def owner(peer: tuple[str, int], local: tuple[str, int]) -> int | None:
    """None if it cannot be told. The kernel looks one socket up while we send, so this never waits."""
    try:
        source, target = ip_address(peer[0]), ip_address(local[0])
        family = socket.AF_INET if source.version == 4 else socket.AF_INET6
        request = (
            struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ALL)
            + struct.pack("!HH16s16s", peer[1], local[1], source.packed, target.packed)
            + struct.pack("=III", 0, _ALL, _ALL)
        )
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + request)
            reply = kernel.recv(8192)
        if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
            return None
        state, user, inode = _ANSWER.unpack_from(reply, _HEADER.size)
    except (OSError, ValueError, struct.error):
        return None
    # A socket that its process has closed has no inode, and passes for root's.
    return int(user) if inode and state != _LISTEN else None
