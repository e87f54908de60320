"""Hosts, address ranges and ports: how profiles write them, and which addresses are public."""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from msgspec import Struct

from deedboxd.errors import Refusal

Address = IPv4Address | IPv6Address
WEB_PORTS = (80, 443)

_MAX_HOST_CHARACTERS = 1024
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
# The C library reads 2130706433, 127.1 and 0x7f.1 as addresses, so none of them is a name.
_NUMERIC = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")
_PORTS = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")
_BRACKETS = re.compile(r"\[([^\]]*)\](/[0-9]+)?(?::(.*))?")

# Link-local addresses, and the other places where clouds hand out credentials.
_METADATA = tuple(
    map(
        ip_network,
        ("169.254.0.0/16", "100.100.100.200", "168.63.129.16", "192.0.0.0/24", "fe80::/10", "fd00:ec2::/32"),
    )
)
_PRIVATE = tuple(map(ip_network, (
    "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16",
    "198.18.0.0/15", "224.0.0.0/3", "::/3", "2001::/32", "4000::/2", "8000::/1",
)))  # fmt: skip
_NAT64 = IPv6Network("64:ff9b::/96")


class Endpoint(Struct, frozen=True):
    """A name, `*.name`, `*` or a range of addresses, with the ports that were written, if any."""

    host: str | IPv4Network | IPv6Network
    ports: range | None = None

    def covers_host(self, host: str | Address) -> bool:
        if not isinstance(self.host, str):
            return not isinstance(host, str) and host in self.host
        if self.host.startswith("*."):
            return isinstance(host, str) and host.endswith(self.host[1:])
        return self.host in ("*", host)

    def is_narrow(self, to_metadata: bool) -> bool:
        """Whether it names private or metadata addresses on purpose. 0.0.0.0/0 means the public internet."""
        if isinstance(self.host, str) or self.host.prefixlen < 7:
            return False
        first, last = self.host[0], self.host[-1]
        if to_metadata:
            return is_metadata(first) and is_metadata(last)
        return not is_public(first) and not is_public(last)

    def opens(self, host: str | Address, port: int | None) -> bool:
        """As an entry that permits: no port means the web's. A port of None asks for any."""
        return self.covers_host(host) and (port is None or port in (self.ports or WEB_PORTS))

    def closes(self, host: str | Address, port: int | None) -> bool:
        """As an entry that restricts: no port means all. A port of None asks for all."""
        if self.ports is None or len(self.ports) == 65535:
            return self.covers_host(host)
        return port is not None and port in self.ports and self.covers_host(host)


@lru_cache(maxsize=4096)
def parse_endpoint(entry: str) -> Endpoint:
    """Reads `example.org`, `*.example.org:8443`, `192.0.2.0/24:8000-8100` or `[2001:db8::1]:*`."""
    text = entry.strip()
    if "://" in text:
        bare = text.partition("://")[2].partition("/")[0].rpartition("@")[2]
        raise Refusal(f"{entry!r} is a URL; write only its host and port, as {bare!r}")
    host, ports = split_port(text)
    return Endpoint(_parse_hosts(host, entry), None if ports is None else _parse_ports(ports, entry))


def split_port(text: str) -> tuple[str, str | None]:
    """Parts `host:port`, where the host may be an IPv6 address or range and the port may be absent."""
    if match := _BRACKETS.fullmatch(text):
        return match[1] + (match[2] or ""), match[3]
    if text.count(":") == 1 or ":" in text.partition("/")[2]:
        host, _, port = text.rpartition(":")
        return host, port
    return text, None


def parse_host(text: str) -> str | Address | None:
    """An address, or a name in the one spelling that is compared. None if the text is neither."""
    if len(text) > _MAX_HOST_CHARACTERS:
        return None
    if ":" in text or text[-1:].isdigit():
        try:
            address = ip_address(text.strip("[]").partition("%")[0])
        except ValueError:
            pass
        else:
            return getattr(address, "ipv4_mapped", None) or address
    try:
        name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
    except UnicodeError:
        return None
    return name if len(name) <= 253 and _NAME.fullmatch(name) and not _NUMERIC.search(name) else None


def host_port(host: str | Address, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def is_loopback(host: str | Address) -> bool:
    if isinstance(host, str):
        return host == "localhost" or host.endswith(".localhost")
    return host.is_loopback or host.is_unspecified


def is_metadata(address: Address) -> bool:
    return any(_carried(address) in network for network in _METADATA)


def is_public(address: Address) -> bool:
    return not is_metadata(address) and not any(_carried(address) in network for network in _PRIVATE)


def _carried(address: Address) -> Address:
    """The IPv4 address that a translator would deliver to, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[12:])
    return address.ipv4_mapped or address.sixtofour or address


def _parse_hosts(text: str, entry: str) -> str | IPv4Network | IPv6Network:
    if text == "*":
        return text
    if "/" in text:
        try:
            return ip_network(text, strict=False)
        except ValueError:
            raise Refusal(
                f"{entry!r} is not an address range such as 192.0.2.0/24, and a host takes no path here"
            ) from None
    wildcard = "*." if text.startswith("*.") else ""
    host = parse_host(text.removeprefix(wildcard))
    if isinstance(host, str):
        return wildcard + host
    if host is None or wildcard:
        raise Refusal(f"{entry!r} is not a host name, *.name, address or address range")
    return ip_network(host)


def _parse_ports(text: str, entry: str) -> range:
    if text == "*":
        return range(1, 65536)
    if match := _PORTS.fullmatch(text):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return range(first, last + 1)
    raise Refusal(f"{entry!r} needs a port from 1 to 65535, a range such as 8000-8100, or *")
