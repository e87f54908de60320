"""Turns forbidden deeds into the smallest change to a profile that would have permitted them.

A hostile run chooses its deeds, so each suggested grant is checked here again before it is proposed.
"""

import json
import posixpath
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct

from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import PATH_KEYS
from deedboxd.policy.deeds import Deed
from deedboxd.policy.endpoints import Endpoint, is_metadata, parse_endpoint
from deedboxd.policy.keys import KEYS
from deedboxd.policy.patterns import PathPattern, from_profile, within
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.risks import POWERFUL_SOCKET, RUN_LATER, RUN_LATER_ANYWHERE, SECRET
from deedboxd.policy.widening import includes, overrides

SOURCE = "deedbox learn"
# This many paths in one folder are a build's output, whose names will differ next time.
_FOLD_AT = 3
_WORDS_SHOWN = 6

_HOST_KEYS = ("network.allow", "network.allow_requests", "network.host_ports")
_LEARNABLE = (*PATH_KEYS, *_HOST_KEYS)


class Lesson(Struct, frozen=True):
    additions: list[Setting]
    # Forbidden deeds that the additions leave forbidden, one for each kind, target and rule.
    left: list[Deed]


def learn(
    deeds: Iterable[Deed], profile: Profile, root: str, home: str, guarded: Sequence[str] = ()
) -> Lesson:
    """`guarded` names more paths to keep out of reach, such as the daemon's folders."""
    limits = _Limits(profile, root, home, guarded)
    wanted: dict[Setting, list[Deed]] = {}
    left: dict[tuple[str, str, str | None], Deed] = {}
    for deed in deeds:
        if deed.decision != "allowed" and not deed.probe:
            setting = _as_setting(deed)
            if setting and (setting in wanted or limits.is_safe(setting)):
                wanted.setdefault(setting, []).append(deed)
            else:
                left.setdefault((deed.kind, deed.target, deed.rule), deed)
    needed = _without_bare_lookups(wanted)
    folded = dict.fromkeys(_fold(needed, limits))
    kept: list[Setting] = [setting for setting in profile.settings if setting.key in _LEARNABLE]
    start = len(kept)
    for setting in sorted(folded, key=lambda s: (s.key, str(s.value))):
        if not any(limits.implies(other, setting) for other in kept):
            kept.append(setting)
    return Lesson(kept[start:], list(left.values()))


def still_wanted(deeds: Iterable[Deed], profile: Profile, root: str, home: str) -> list[Setting]:
    """For a person who judges each one: what `learn` proposes, then the grants that it finds too risky."""
    lesson, limits = learn(deeds, profile, root, home), _Limits(profile, root, home, ())
    wanted = list(lesson.additions)
    for setting in filter(None, map(_as_setting, lesson.left)):
        if not any(limits.implies(other, setting) for other in (*profile.settings, *wanted)):
            wanted.append(setting)
    return wanted


def still_forbidden(deed: Deed) -> str:
    """Switching off one of the user's own rules is never proposed, so the way to do it is only named."""
    what = shlex.join(deed.argv[:_WORDS_SHOWN]) if deed.kind == "exec" and deed.argv else deed.target
    line = f"Still forbidden: {deed.kind} {what} ({deed.rule or deed.note})"
    if deed.grant and deed.grant.key == "rules.log_only":
        entry = json.dumps(deed.grant.value, ensure_ascii=False)
        line += f". If that is meant to pass, add {entry} to rules.log_only"
    return line


def _as_setting(deed: Deed) -> Setting | None:
    if deed.grant is None or deed.grant.key not in _LEARNABLE:
        return None
    try:
        str(deed.grant.value).encode()
        return Setting(deed.grant.key, KEYS[deed.grant.key].check(deed.grant.value), SOURCE)
    except (ValueError, Refusal):
        return None


def _without_bare_lookups(wanted: dict[Setting, list[Deed]]) -> list[Setting]:
    """A lookup asks for the web's ports, but the connection that followed it shows which one was meant."""
    dialled = {deed.target.rpartition(":")[0] for found in wanted.values() for deed in found}
    return [
        setting
        for setting, found in wanted.items()
        if not all(deed.kind == "dns" and deed.target in dialled for deed in found)
    ]


def _fold(settings: list[Setting], limits: "_Limits") -> list[Setting]:
    def parent(setting: Setting) -> Setting:
        return Setting(setting.key, posixpath.dirname(str(setting.value)) or ".", SOURCE)

    crowds = Counter(parent(setting) for setting in settings if setting.key == "files.write")
    folders = [f for f, count in crowds.items() if count >= _FOLD_AT and limits.is_safe_folder(f)]
    return [*folders, *settings]


class _Limits:
    def __init__(self, profile: Profile, root: str, home: str, guarded: Sequence[str]) -> None:
        self._root, self._home = root, home
        self._denied = [parse_endpoint(entry.value) for entry in profile.network.deny]
        self._guarded = [PathPattern(path) for path in (*guarded, *profile.paths)]
        self._hidden = [self._pattern(entry.value) for entry in profile.files.hide]
        self._read_only = [self._pattern(entry.value) for entry in profile.files.read_only]
        self._run_later = [self._pattern(text) for text in RUN_LATER]

    def _pattern(self, value: object) -> PathPattern:
        return from_profile(str(value), self._root, self._home)

    def is_safe(self, setting: Setting) -> bool:
        if setting.key == "network.host_ports":
            return True
        if setting.key == "network.allow_requests":
            return "*" not in str(setting.value)
        if setting.key == "network.allow":
            return "*" not in str(setting.value) and self._is_safe_host(parse_endpoint(str(setting.value)))
        pattern = self._pattern(setting.value)
        path = pattern.base
        if pattern.glob or within(self._home, path) or within(self._root, path) or SECRET.search(path):
            return False
        off_limits = [*self._guarded, *self._hidden]
        if setting.key == "files.show":
            off_limits = [pattern for pattern in off_limits if pattern != PathPattern(self._home)]
        elif setting.key == "network.sockets" and POWERFUL_SOCKET.search(path):
            return False
        elif setting.key == "files.write":
            if RUN_LATER_ANYWHERE.search(path):
                return False
            off_limits += (*self._read_only, *self._run_later)
        return not any(limit.covers(path) or within(limit.base, path) for limit in off_limits)

    def _is_safe_host(self, endpoint: Endpoint) -> bool:
        hosts = endpoint.host
        if not isinstance(hosts, str) and (hosts.num_addresses > 1 or is_metadata(hosts[0])):
            return False
        host, port = hosts if isinstance(hosts, str) else hosts[0], endpoint.ports and endpoint.ports[0]
        return not any(denied.closes(host, port or None) for denied in self._denied)

    def is_safe_folder(self, setting: Setting) -> bool:
        """A folder covers more than was asked for, so it must not be one as broad as /var or ~/.local."""
        pattern = self._pattern(setting.value)
        broad = pattern.base.count("/") < 2 or pattern.base in ("/var/tmp", "/var/lib", "/var/log")
        beats = any(overrides(pattern, limit) for limit in self._read_only)
        return not broad and not beats and self.is_safe(setting)

    def implies(self, outer: Setting, inner: Setting) -> bool:
        if outer.key != inner.key:
            return False
        if outer.key in _HOST_KEYS:
            return includes(outer.key, str(outer.value), str(inner.value))
        return self._pattern(outer.value).covers(self._pattern(inner.value).base)
