"""One entry of a node list: `[user@]host[:port]`, where the host may hold ranges."""

import ipaddress
import math
import re
from collections.abc import Iterable

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from nodeproof.model.errors import BadInput
from nodeproof.model.target import Target

MAX_NODES = 65536

_HOST = re.compile(r"\w[\w.+-]{0,252}", re.ASCII)
_USER = re.compile(r"\w[\w.@\\-]{0,127}", re.ASCII)
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18})(?:/([1-9][0-9]{0,8}))?)?")


def split_list(text: str) -> list[str]:
    """Split at the commas and spaces that are not inside brackets."""
    entries = re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", text)
    return [re.sub(r"\s+", "", entry) for entry in entries]


def parse_entry(entry: str) -> list[Target]:
    user, at, address = entry.rpartition("@")
    if at:
        check_user(user)
    if host := _ipv6(address):
        return [Target(entry, host, user)]
    pattern, colon, port = address.rpartition(":")
    if not colon or "]" in port:
        pattern, colon, port = address, "", ""
    number = parse_port(port, entry) if colon else 0
    if host := _ipv6(pattern):
        return [Target(entry, host, user, number)]
    return [Target(f"{user}{at}{host}{colon}{port}", host, user, number) for host in expand(pattern)]


def check_user(user: str) -> str:
    if not _USER.fullmatch(user):
        raise BadInput(f"{user[:80]!r} is not a user name")
    return user


def check_host(host: str) -> str:
    if address := _ipv6(host):
        return address
    if not _HOST.fullmatch(host):
        raise BadInput(f"{host[:80]!r} is not a host name or address")
    return host


def parse_port(text: str, entry: str) -> int:
    if not (re.fullmatch("[0-9]{1,5}", text) and 0 < int(text) < 65536):
        raise BadInput(f"{text[:80]!r} in {entry[:80]!r} is not a port from 1 to 65535")
    return int(text)


def expand(pattern: str) -> list[str]:
    """The hosts in a pattern such as `gpu[001-004,009]`."""
    sample = _BRACKETS.sub("0", pattern)
    if "[" in sample or "]" in sample:
        raise BadInput(f"bad range in {pattern[:80]!r}: the brackets do not match")
    if sample == pattern:
        return [check_host(pattern)]
    count = math.prod(_size(ranges, pattern) for ranges in _BRACKETS.findall(pattern))
    if count > MAX_NODES:
        raise BadInput(f"{pattern[:80]!r} is {count:,} nodes, over the limit of {MAX_NODES:,}")
    if not _HOST.fullmatch(sample):
        raise BadInput(f"{pattern[:80]!r} is not a host name or address")
    try:
        return list(NodeSet(pattern, resolver=RESOLVER_NOGROUP))
    except NodeSetException as error:
        raise BadInput(f"bad range in {pattern[:80]!r}: {error}") from None


def fold(names: Iterable[str]) -> str:
    """Names in short form, such as `gpu[001-004]`."""
    plain: list[str] = []
    other: list[str] = []
    for name in names:
        (plain if _HOST.fullmatch(name) else other).append(name)
    if len(plain) > 1:
        plain = [str(NodeSet.fromlist(plain, resolver=RESOLVER_NOGROUP))]
    return ",".join(plain + other)


def _size(ranges: str, pattern: str) -> int:
    """Counted before anything is expanded, so that an absurd range costs no memory."""
    total = 0
    for part in ranges.split(","):
        span = _SPAN.fullmatch(part)
        if not span:
            raise BadInput(f"bad range in {pattern[:80]!r}: {part[:40]!r} is not like 7 or 001-128")
        first, last = int(span[1]), int(span[2] or span[1])
        if last < first:
            raise BadInput(f"bad range in {pattern[:80]!r}: {part} runs backwards")
        if span[3] and last - first > 100 * MAX_NODES:
            raise BadInput(f"bad range in {pattern[:80]!r}: {part} is too wide")
        total += (last - first) // int(span[3] or 1) + 1
    return total


def _ipv6(text: str) -> str:
    address = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    if not re.fullmatch(r"[0-9A-Fa-f:.]+(%[\w.-]+)?", address, re.ASCII):
        return ""
    try:
        ipaddress.IPv6Address(address)
    except ValueError:
        return ""
    return address
