"""A trial: what it opens so that nothing breaks, and the profile that it learns from the job's steps.

A trial is audit mode with `--fail-on never`. Audit mode alone learns too, but opens only public hosts.
"""

import ipaddress
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from deedboxd.policy.deeds import Deed
from deedboxd.policy.endpoints import (
    host_port,
    is_loopback,
    is_metadata,
    is_public,
    parse_host,
    split_port,
)
from deedboxd.policy.network import NetworkPolicy
from deedboxd.policy.profile import Profile, Setting

SOURCE = "built-in trial"
MAX_LEARNED = 1000

_PRIVATE_RANGES = (
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "[fc00::]/7",
)
# A version or a hash, which will be another in a later job.
_CHANGING = re.compile(r"(?<![A-Za-z])(?=[a-f]*\d)[0-9a-f]{6,}|\d+(\.\d+)+")


@dataclass
class Lesson:
    """What one name in the profile's [steps] needs."""

    settings: dict[Setting, None] = field(default_factory=dict)
    switches: set[str] = field(default_factory=set)
    lists: dict[str, set[str]] = field(default_factory=lambda: {"programs": set(), "expected": set()})


class Lessons(dict[str, Lesson]):
    def __missing__(self, name: str) -> Lesson:
        self[name] = Lesson()
        return self[name]

    def added_to(self, text: str) -> str:
        """A profile's text, with a table for each name."""
        import tomlkit  # large, and seldom needed

        from deedboxd.policy.editing import add_settings
        from deedboxd.policy.merge import plain_value

        document: Any = tomlkit.parse(add_settings(text.removeprefix("\ufeff").replace("\r\n", "\n"), []))
        for name, lesson in sorted(self.items()):
            items = [(each.key, plain_value(each)) for each in list(lesson.settings)[:MAX_LEARNED]]
            items += (
                (key, each) for key, found in lesson.lists.items() for each in sorted(found)[:MAX_LEARNED]
            )
            if not items and not lesson.switches:
                continue
            table = document.setdefault("steps", tomlkit.table(True)).setdefault(name, tomlkit.table())
            table.update(dict.fromkeys(sorted(lesson.switches), True))
            for key, value in items:
                group, _, last = key.rpartition(".")
                holder = table.setdefault(group, tomlkit.inline_table()) if group else table
                values = holder.setdefault(last, tomlkit.array())
                if value not in values:
                    values.append(value)
        return str(tomlkit.dumps(document))


def openings(profile: Profile) -> Iterator[Setting]:
    """Private addresses, and the servers on the runner's loopback, such as a job's service containers."""
    yield from (Setting("network.allow", each + ":*", SOURCE) for each in _PRIVATE_RANGES)
    published = {int(entry.value) for entry in profile.network.publish}
    listening = (each for each in psutil.net_connections("tcp") if each.status == psutil.CONN_LISTEN)
    ports = {
        each.laddr[1] for each in listening if each.laddr and is_loopback(parse_host(each.laddr[0]) or "")
    }
    yield from (Setting("network.host_ports", str(port), SOURCE) for port in sorted(ports - published))


def used_openings(deeds: Iterable[Deed], profile: Profile, without: Profile) -> Iterator[Setting]:
    """The grants that stand for the connections which only the trial's openings let through."""
    ports = {entry.value for entry in profile.network.host_ports if entry.source == SOURCE}
    enforced = NetworkPolicy(without.network, (), "enforce")
    for target in dict.fromkeys(d.target for d in deeds if d.kind == "connect" and d.decision != "denied"):
        name, port = split_port(target)
        host = parse_host(name)
        if host is None or not port or not port.isdigit():
            continue
        if is_loopback(host):
            yield from [Setting("network.host_ports", port, SOURCE)] if port in ports else []
        elif not isinstance(host, str):
            if not is_public(host) and enforced.judge_host(name, int(port)).action == "deny":
                yield Setting("network.allow", host_port(host, int(port)), SOURCE)
        elif not enforced.fixed_addresses(host):
            for address in _private_addresses(host):
                if enforced.judge_address(host, address, int(port)).action == "deny":
                    yield Setting("network.allow", host_port(address, int(port)), SOURCE)


def _private_addresses(name: str) -> Sequence[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    """The log has only the name that a step connected to."""
    with suppress(OSError, ValueError):
        found = {ipaddress.ip_address(each[4][0]) for each in socket.getaddrinfo(name, None)}
        return sorted((each for each in found if not is_public(each) and not is_metadata(each)), key=str)
    return []


def program_pattern(name: str) -> str:
    return _CHANGING.sub("*", name.replace("*", "_"))
