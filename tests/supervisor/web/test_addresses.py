from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pepe.supervisor.web.addresses import is_listed, is_public, literal

PRIVATE = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.1 168.63.129.16 169.254.169.254 172.16.0.0
    172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1 198.19.0.1 198.51.100.1 203.0.113.1 224.0.0.1
    240.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::8.8.8.8 ::ffff:10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::a9fe:a9fe
    64:ff9b:1::808:808 2002:7f00:1:: 2001::1 2001:db8::1 3fff::1 100::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1
    2606:4700::1%eth0 2606:4700::5efe:10.0.0.1
"""
PUBLIC = """
    1.1.1.1 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 2606:4700::1111 2001:4860::8888
    ::ffff:8.8.8.8 64:ff9b::808:808 2002:808:808::
"""


@pytest.mark.parametrize(("addresses", "public"), [(PRIVATE, False), (PUBLIC, True)], ids=["private", "public"])
def test_only_addresses_on_the_open_internet_are_public(addresses, public):
    assert [text for text in addresses.split() if is_public(ip_address(text)) != public] == []


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_judged_the_same_inside_ipv6(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", 0x2002 << 112 | int(address) << 80]
    assert {is_public(IPv6Address(each)) for each in wrapped} == {is_public(address)}


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "2130706433", "0x7f000001", "0177.0.0.1", "0x7f.1", "127.1."])
def test_odd_spellings_are_the_address_they_spell(host):
    assert literal(host) == ip_address("127.0.0.1")


@pytest.mark.parametrize("host", ["example.com", "127.0.0.1.example.com", "cafe", ""])
def test_a_name_is_no_address(host):
    assert literal(host) is None


@pytest.mark.parametrize(
    ("host", "pattern", "listed"),
    [
        ("example.com", "Example.COM", True),
        ("example.com.", "example.com", True),
        ("www.example.com", "example.com", False),
        ("a.b.example.com", "*.example.com", True),
        ("example.com", "*.example.com", False),
        ("badexample.com", "*.example.com", False),
        ("example.com.bad.test", "*.example.com", False),
        ("www.xn--strae-oqa.test", "*.straße.test", True),
        ("strasse.test", "straße.test", False),
        ("1.2.3.4", "*.3.4", False),
        ("2606:4700::1", "[2606:4700::1]", True),
        ("example.com", "*", False),
        ("example.com..", "*.", False),
    ],
)
def test_a_host_is_listed_by_its_name_or_a_wildcard_above_it(host, pattern, listed):
    assert is_listed(host, [pattern]) == listed
