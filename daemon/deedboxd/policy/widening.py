"""Tells which of a project's settings give a run more than the user's own layers do."""

from collections.abc import Sequence

from deedboxd.policy.endpoints import WEB_PORTS, Endpoint, is_metadata, is_public, parse_endpoint
from deedboxd.policy.keys import KEYS
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.merge import merge, settle, slot
from deedboxd.policy.patterns import PathPattern, from_profile, within
from deedboxd.policy.profile import Setting


def widenings(base: Sequence[Setting], added: Sequence[Setting], root: str, home: str) -> list[Setting]:
    """Those of the added settings that take effect and do not merely narrow."""
    if not added:
        return []
    known, profile = settle(base), merge(base)
    hidden = [from_profile(entry.value, root, home) for entry in profile.files.hide]

    def widens(setting: Setting) -> bool:
        key, before = KEYS[setting.key], known.get(slot(setting))
        if key.narrows or setting.value == key.strictest or (before and before.value == setting.value):
            return False
        if key.is_limit:
            table, _, field = setting.key.partition(".")
            limit = getattr(getattr(profile, table), field)
            return limit is not None and setting.value > limit
        if setting.key == "files.show" and setting.source.startswith(BUILT_IN):
            # `strict` shows part of what it hides itself, which is no more than the user had.
            shown = from_profile(str(setting.value), root, home)
            return any(overrides(shown, pattern) for pattern in hidden)
        return True

    return [setting for setting in settle(added).values() if widens(setting)]


def includes(key: str, outer: str, inner: str) -> bool:
    """Whether one value of a key that holds no paths grants all that another does."""
    if key == "network.allow":
        return reaches(parse_endpoint(outer), parse_endpoint(inner))
    return outer == inner


def reaches(outer: Endpoint, inner: Endpoint) -> bool:
    """Whether one allowed endpoint opens every host and port that another does."""
    ports = (inner.ports[0], inner.ports[-1]) if inner.ports else WEB_PORTS
    if outer.ports is None and inner.ports and len(inner.ports) > 1:
        return False
    if isinstance(inner.host, str):
        return all(outer.opens(inner.host, port) for port in ports)
    # A wide entry means the public internet. It does not open the private addresses within it.
    ends = (inner.host[0], inner.host[-1])
    if not all(is_public(end) for end in ends) and not outer.is_narrow(is_metadata(ends[0])):
        return outer.host == inner.host and all(outer.opens(ends[0], port) for port in ports)
    return all(outer.opens(end, port) for end in ends for port in ports)


def overrides(grant: PathPattern, restriction: PathPattern) -> bool:
    """Whether the grant's longer literal prefix may win over the restriction for some path."""
    if within(restriction.base, grant.base):
        # A glob's literal start counts towards its length, as does a bare name, which matches at any depth.
        may_meet = grant.base == restriction.base or grant.glob.startswith("**/")
        return may_meet and bool(grant.glob) and grant != restriction
    if not within(grant.base, restriction.base):
        return False
    first, _, rest = restriction.glob.partition("/")
    if rest:
        return first == "**" or PathPattern(restriction.base, first).covers(
            _child(restriction.base, grant.base)
        )
    return restriction.covers(_child(restriction.base, grant.base))


def _child(folder: str, path: str) -> str:
    """The folder's own entry that leads to the path."""
    prefix = folder.rstrip("/") + "/"
    return prefix + path.removeprefix(prefix).partition("/")[0]
