"""Which hosts and addresses a request may go to."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

Address = IPv4Address | IPv6Address
AddressRule = Callable[[Address], bool]
Resolver = Callable[[str], Awaitable[Sequence[Address]]]

# Our own tables, since what `is_global` says depends on the release of Python.
_PRIVATE_V4 = tuple(
    IPv4Network(network)
    for network in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
    )
)
_GLOBAL_V6 = IPv6Network("2000::/3")
# Protocol assignments, with Teredo, and two ranges for documentation.
_PRIVATE_V6 = (IPv6Network("2001::/23"), IPv6Network("2001:db8::/32"), IPv6Network("3fff::/20"))
_NAT64 = IPv6Network("64:ff9b::/96")
_ISATAP = (b"\x00\x00\x5e\xfe", b"\x02\x00\x5e\xfe")


def is_public(address: Address) -> bool:
    """Whether an address is on the open internet. One that carries an IPv4 address is judged by that too."""
    if isinstance(address, IPv4Address):
        return not any(address in network for network in _PRIVATE_V4)
    if address.scope_id:
        return False
    last_four = IPv4Address(address.packed[12:])
    if address.ipv4_mapped is not None or address in _NAT64:
        return is_public(last_four)
    if address.sixtofour is not None and not is_public(address.sixtofour):
        return False
    if address.packed[8:12] in _ISATAP and not is_public(last_four):
        return False
    return address in _GLOBAL_V6 and not any(address in network for network in _PRIVATE_V6)


def literal(host: str) -> Address | None:
    """The address that a host spells out, also in the old ways such as `127.1` and `0x7f000001`. None for a name."""
    with suppress(ValueError):
        return ip_address(host)
    with suppress(OSError, ValueError):
        return IPv4Address(socket.inet_aton(host.removesuffix(".")))
    return None


async def system_resolver(host: str) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [ip_address(target[0]) for *_, target in found]


def is_listed(host: str, patterns: Sequence[str]) -> bool:
    """Whether a host, in ASCII, is one of the names, or lies below one written as `*.example.com`."""
    host = host.lower().removesuffix(".")
    for pattern in patterns:
        name = _ascii_name(pattern.strip().removeprefix("*."))
        if not pattern.strip().startswith("*."):
            if name and host == name:
                return True
        elif name and host.endswith(f".{name}") and literal(host) is None:
            return True
    return False


def _ascii_name(name: str) -> str:
    """A name as it goes to the resolver, or "" if it cannot be one."""
    name = name.lower().removesuffix(".").strip("[]")
    if name.isascii():
        return name
    import httpx

    try:
        return httpx.URL(scheme="http", host=name).raw_host.decode()
    except (httpx.InvalidURL, ValueError):
        return ""
