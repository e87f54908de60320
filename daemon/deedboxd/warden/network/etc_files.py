"""The sandbox's resolv.conf, hosts and nsswitch.conf, which send its lookups to the session's resolver.

Trusts: the host's own copies of these files.
Guarantees: nothing that a wall needs. A program that ignores them finds no other resolver, since the
namespace has no route out.
"""

import os
import re
from functools import lru_cache
from pathlib import Path

from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.endpoints import Address, is_loopback, parse_host
from deedboxd.policy.network import NetworkPolicy
from deedboxd.warden.network.loopback import RESOLVER

# With no search domains, each name is asked for once and as it was typed.
_RESOLV_CONF = f"nameserver {RESOLVER[0]}\nsearch .\n".encode()

_texts: StampCache[str] = StampCache()


def lookup_files(policy: NetworkPolicy) -> dict[str, bytes]:
    files = {}
    # Without the file, programs ask 127.0.0.1 anyway.
    if os.path.lexists("/etc/resolv.conf"):
        files["/etc/resolv.conf"] = _RESOLV_CONF
    if (hosts := hosts_inside(_read("/etc/hosts"), policy)) is not None:
        files["/etc/hosts"] = hosts.encode()
    switch = _read("/etc/nsswitch.conf")
    if (line := re.search(r"(?m)^hosts:[^#\n]*", switch)) and "dns" not in line[0].split():
        files["/etc/nsswitch.conf"] = os.fsencode(switch.replace(line[0], "hosts: files dns "))
    return files


def hosts_inside(text: str, policy: NetworkPolicy) -> str | None:
    """Keeps only the aliases of loopback, since other names must reach the resolver. None if that is all."""
    aliases, has_others = _aliases(text)
    kept = [(address, name) for address, name in aliases if is_loopback(name) or not policy.lists(name)]
    if len(kept) == len(aliases) and not has_others:
        return None
    return "".join(f"{address} {name}\n" for address, name in kept)


@lru_cache(maxsize=1)
def _aliases(text: str) -> tuple[list[tuple[Address, str]], bool]:
    aliases, has_others = [], False
    for line in text.splitlines():
        first, *names = line.partition("#")[0].split() or [""]
        address = parse_host(first)
        if isinstance(address, Address) and address.is_loopback:
            aliases += [(address, name) for name in map(parse_host, names) if isinstance(name, str)]
        elif any(not name.startswith("ip6-") for name in names):
            has_others = True
    return aliases, has_others


def _read(path: str) -> str:
    """A hosts file that blocks advertisers has megabytes, so it is read again only when it has changed."""

    def read(stamps: Stamps) -> str:
        stamps[path] = disk.stamp(path)
        return os.fsdecode(Path(path).read_bytes())

    try:
        return _texts.get(path, read)
    except OSError:
        return ""
