"""The administrator's ceiling: a profile that no other layer, and no flag, may widen past.

Its restrictions and values apply over everything else. A list of grants that it states grants nothing itself:
it bounds what the other layers may grant. A key that it leaves out is left to them.
"""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd.errors import Refusal
from deedboxd.policy.allow_command import PATH_KEYS
from deedboxd.policy.endpoints import parse_endpoint
from deedboxd.policy.keys import KEYS
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.merge import describe, merge, settle, slot
from deedboxd.policy.patterns import PathPattern, from_profile
from deedboxd.policy.profile import Mode, Profile, Setting
from deedboxd.policy.requests import parse_request_rule
from deedboxd.policy.widening import includes, overrides, reaches

_PATH_KEYS = (*PATH_KEYS, "files.caches", "files.warm_caches")
# A host that a person may approve is a host that can be reached.
_BOUNDED_BY = {"network.ask": "network.allow", "files.warm_caches": "files.caches"}
# These could lead a permitted name anywhere.
_DETOURS = ("network.hosts", "network.proxy")
_OVERRIDES = {"files.write": "files.read_only", "files.show": "files.hide"}
_MAX_LISTED = 15


class Ceiling(Struct, frozen=True):
    path: str
    settings: Sequence[Setting]
    # Every key that it states, also those with an empty list.
    keys: frozenset[str]
    root: str
    home: str
    # Follows the symlinks in a path.
    resolve: Callable[[str], str] = str

    def forbids_audit(self) -> bool:
        """Audit mode would let through whatever it says of hosts and commands, so it must be asked for."""
        if "mode" in self.keys:
            return merge(self.settings).mode == "enforce"
        return any(key.startswith(("network.", "commands.")) for key in self.keys)

    def permits(self, setting: Setting) -> bool:
        key = _BOUNDED_BY.get(setting.key, setting.key)
        if key == "mode":
            return setting.value == "enforce" or not self.forbids_audit()
        if key in _DETOURS and not self.keys.isdisjoint(("network.allow", "network.deny")):
            return any((s.name, s.value) == (setting.name, setting.value) for s in self._stated(key))
        if key == "network.allow_requests" and key not in self.keys and "network.allow" in self.keys:
            # Such a rule also allows its host.
            endpoint = parse_request_rule(str(setting.value)).endpoint
            return any(reaches(parse_endpoint(str(s.value)), endpoint) for s in self._stated("network.allow"))
        replaced = KEYS[key].shape == "value" or key == "env.set"
        if KEYS[key].narrows or replaced or setting.source == BUILT_IN + "default":
            return True
        if any(self._includes(bound, setting) for bound in self._stated(key)):
            return not self._overrides_restriction(setting)
        return key not in self.keys and not self._overrides_restriction(setting)

    def apply(self, settings: Sequence[Setting]) -> Profile:
        """The merged profile under the ceiling. Refuses settings that go past it."""
        asked = settle(settings)
        if past := [setting for setting in asked.values() if not self.permits(setting)]:
            lines = (f"  {describe(setting)[:100]}  ({setting.source})" for setting in past[:_MAX_LISTED])
            opening = f"the administrator's ceiling in {self.path} does not permit these. Remove them:"
            raise Refusal("\n".join(map(printable, (opening, *lines))))
        imposed = [s for s in self.settings if self._imposes(s, asked.get(slot(s)))]
        if "network.allow" in self.keys:
            imposed.append(Setting("network.unlisted", "deny", self.path))
        if "network.publish" in self.keys:
            imposed.append(Setting("network.servers", "private", self.path))
        if self._shuts_project():
            imposed.append(Setting("files.read_only", ".", self.path))
        return replace(
            merge([*settings, *imposed]),
            enforced_by=self.path if self.forbids_audit() else None,
            longest_timeout=merge(self.settings).limits.timeout,
        )

    def _imposes(self, setting: Setting, asked: Setting | None) -> bool:
        key = KEYS[setting.key]
        if key.is_limit:
            return asked is None or float(setting.value) < float(asked.value)
        if key.shape == "value":
            return key.strictest in (None, setting.value)
        # Its `show` entries are the exceptions to its own `hide`, and its request rules shut out all others.
        return key.narrows or setting.key in ("files.show", "network.allow_requests", "env.set")

    def _stated(self, key: str) -> list[Setting]:
        return [setting for setting in self.settings if setting.key == key]

    def _pattern(self, setting: Setting) -> PathPattern:
        pattern = from_profile(str(setting.value), self.root, self.home)
        return PathPattern(self.resolve(pattern.base), pattern.glob)

    def _includes(self, bound: Setting, setting: Setting) -> bool:
        if bound.key in _PATH_KEYS:
            outer, inner = self._pattern(bound), self._pattern(setting)
            return outer == inner or outer.covers(inner.base)
        if bound.key == "env.pass":
            return fnmatchcase(str(setting.value), str(bound.value))
        return bound.name == setting.name and includes(bound.key, str(bound.value), str(setting.value))

    def _overrides_restriction(self, setting: Setting) -> bool:
        """Whether a longer path would beat a restriction to which the ceiling makes no such exception."""
        if setting.key not in _OVERRIDES:
            return False
        grant = self._pattern(setting)
        exceptions = [self._pattern(b) for b in self._stated(setting.key) if self._includes(b, setting)]
        return any(
            overrides(grant, restriction) and not any(overrides(e, restriction) for e in exceptions)
            for restriction in map(self._pattern, self._stated(_OVERRIDES[setting.key]))
        )

    def _shuts_project(self) -> bool:
        """The default's own grant of the project is a longer path too."""
        project = Setting("files.write", ".", self.path)
        inside = any(self._pattern(s).covers(self.root) for s in self._stated("files.read_only"))
        return inside and self._overrides_restriction(project)


def with_flags(profile: Profile, mode: Mode | None = None, timeout: float | None = None) -> Profile:
    """The profile as `--mode` and `--timeout` change it, within the ceiling."""
    if mode == "audit" and profile.enforced_by:
        raise Refusal(f"the administrator's ceiling in {profile.enforced_by} does not permit audit mode")
    if mode and mode != profile.mode:
        profile = replace(profile, mode=mode)
    if timeout:
        limits = replace(profile.limits, timeout=min(timeout, profile.longest_timeout or timeout))
        profile = replace(profile, limits=limits)
    return profile
