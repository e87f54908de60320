"""Which hosts, addresses and requests a run may reach. Deny beats ask, and ask beats allow."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from urllib.parse import quote

from msgspec.structs import replace

from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.endpoints import (
    WEB_PORTS,
    Address,
    host_port,
    is_loopback,
    is_metadata,
    is_public,
    parse_endpoint,
    parse_host,
    split_port,
)
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.profile import Credential, Entry, Login, Mode, Network
from deedboxd.policy.requests import Request, RequestRule, parse_request_rule
from deedboxd.policy.text_patterns import fits

Host = str | Address
_PRIVATE = "a private address needs an entry of its own"
_SSH_PORT = 22
READ_ONLY_REGISTRY = "a package registry is read-only"
# What a registry may be asked. npm's audit and git's fetch read by POST.
_REGISTRY_READS = ("GET */**", "POST */**/-/npm/v1/security/**", "POST */**/git-upload-pack")
# Marked as a probe, since a real run would have been let through, and so it is no finding.
OFFLINE = Judgement("deny", "a throwaway view has no network", probe=True)


def refusal(rule: str, note: str | None = None, grant: Grant | None = None) -> Judgement:
    """A denial by one of the gateway's own rules."""
    return Judgement("deny", rule, OWN, note=note, grant=grant)


class NetworkPolicy:
    """Entries are parsed when first needed, so a run that stays off the network pays nothing."""

    def __init__(self, network: Network, rules: Sequence[Rule], mode: Mode) -> None:
        self.network = network
        self._rules = [rule for rule in rules if rule.host and rule.action != "allow"]
        self._mode = mode

    @property
    def reaches_out(self) -> bool:
        """Whether any connection could leave the session."""
        network = self.network
        listed = (
            network.allow or network.ask or network.allow_requests or network.host_ports or network.publish
        )
        return bool(listed) or self._mode == "audit" or network.unlisted == "ask"

    def judge_host(self, host: str, port: int | None) -> Judgement:
        """A connection to a name or address. With no port, a lookup: is any port open?"""
        parsed = parse_host(host)
        if parsed is None:
            return refusal("not a host name or address")
        if is_loopback(parsed):
            return Judgement("allow", note="the session's own loopback; network.host_ports adds the host's")
        judgement = self._judge(parsed, port)
        if isinstance(parsed, str) or is_public(parsed):
            return self._soften(judgement)
        if judgement.action != "deny" and not self._names_private(parsed, port):
            return refusal(_PRIVATE, grant=_grant(parsed, port))
        return judgement

    def judge_host_port(self, port: int) -> Judgement:
        """A connection to the host's loopback, rather than the session's."""
        if any(int(entry.value) == port for entry in self.network.host_ports):
            return ALLOW
        note = "this session has a loopback of its own, and the server is on the host's"
        return Judgement("deny", "network.host_ports", note=note, grant=Grant("network.host_ports", port))

    def judge_address(self, name: str, address: Address, port: int) -> Judgement:
        """Where a name that was let through turned out to lead."""
        fixed = address in self.fixed_addresses(name)
        if denial := self._restriction("deny", address, port):
            return self._soften(denial) if fixed or is_public(address) else denial
        mirror = _first(self.network.mirrors, name, port) and not is_metadata(address)
        if not (fixed or mirror or is_public(address) or self._names_private(address, port)):
            return refusal(_PRIVATE, f"it leads to {address}", _grant(address, port))
        # The address is known only once the connection has begun, which is too late to ask.
        question = self._restriction("ask", address, port)
        if question and not self._restriction("ask", name, port):
            grant = Grant("network.ask", _entry(name, port))
            note = f"it leads to {address}, and nobody was asked about the name"
            return self._soften(replace(question, action="deny", note=note, grant=grant))
        return ALLOW

    def judge_asked_host(self, host: Host, port: int, asked: str) -> Judgement:
        """The TLS server name or HTTP Host that a client sent on its connection to `host`."""
        named = parse_host(split_port(asked)[0])
        if named == host:
            return ALLOW
        if isinstance(host, str) or named is None or self.inspects(named, port):
            return refusal("a connection serves one host", f"the client asked {host} for another host")
        denial = self._restriction("deny", named, port) or self._restriction("ask", named, port)
        return self._soften(replace(denial, action="deny")) if denial else ALLOW

    def judge_request(
        self, host: Host, port: int, request: Request, operations: frozenset[str] | None = None
    ) -> Judgement:
        """`operations` are those of a GraphQL body, or None where the body is anything else."""
        for rule, entry in _for_host(self._deny_requests, host, port):
            named = rule.operation is None or operations is None or rule.operation in operations
            if named and rule.denies(request):
                return self._soften(Judgement("deny", f"network.deny_requests: {entry.value}", entry.source))
        listed = _for_host(self._allow_requests, host, port)
        registry = None if listed else _first(self.network.read_only, host, port)
        if registry and not any(parse_request_rule(rule).allows(request) for rule in _REGISTRY_READS):
            note = "a step may write to it if its table in the profile has publish = true"
            return self._soften(Judgement("deny", READ_ONLY_REGISTRY, registry.source, note=note))
        allowed = {rule.operation for rule, _ in listed if rule.allows(request)}
        if not listed or None in allowed or (operations and operations <= allowed):
            return ALLOW
        wanted = f"{request.method} {_entry(host, port)}/{_path_pattern(request)}"
        if operations:
            wanted += f" {min(operations - allowed)}"
        grant = Grant("network.allow_requests", wanted)
        return self._soften(Judgement("deny", "network.allow_requests", listed[0][1].source, grant=grant))

    def has_request_rules(self, host: Host, port: int) -> bool:
        ruled = _for_host(self._allow_requests + self._deny_requests, host, port)
        return bool(ruled or _first(self.network.read_only, host, port))

    def needs_body(self, host: Host, port: int, request: Request) -> bool:
        """Whether a GraphQL rule speaks of this request."""
        rules = _for_host(self._allow_requests + self._deny_requests, host, port)
        return any(rule.operation and rule.denies(request) for rule, _ in rules)

    def credentials(self, host: Host, port: int) -> list[Credential]:
        return [
            credential
            for credential in self.network.credentials
            if any(parse_endpoint(entry).opens(host, port) for entry in credential.hosts)
        ]

    def registry_logins(self, host: Host, port: int) -> list[Login]:
        """The one for the longest path comes first."""
        found = (each for each in self.network.registry_logins if (each.host, each.port) == (str(host), port))
        return sorted(found, key=lambda login: -len(login.folder))

    def inspects(self, host: Host, port: int) -> bool:
        """Whether the gateway must read the requests, and so terminate TLS."""
        has_secrets = self.credentials(host, port) or self.registry_logins(host, port)
        return self.has_request_rules(host, port) or bool(has_secrets)

    def fixed_addresses(self, name: str) -> list[Address]:
        answers = (parse_host(entry.value) for key, entry in self.network.hosts if parse_host(key) == name)
        return [answer for answer in answers if isinstance(answer, Address)][-1:]

    def lists(self, name: str) -> bool:
        """Whether the profile permits some port of the name, or asks about it."""
        return self._allows(name, None) or bool(_first(self.network.ask, name, None))

    def _judge(self, host: Host, port: int | None) -> Judgement:
        if denial := self._restriction("deny", host, port):
            return denial
        question = self._restriction("ask", host, port)
        if self._allows(host, port):
            return question or ALLOW
        if entry := _first(self.network.ask, host, port):
            return question or Judgement("ask", f"network.ask: {entry.value}", entry.source)
        grant = _grant(host, port)
        # An agent's rule never widens the sandbox, so its `ask` about an unlisted host is a no.
        if question and question.by_agent:
            return replace(question, action="deny", grant=grant)
        if port == _SSH_PORT and self.inspects(host, port):
            return Judgement("deny", "network.allow", note="ssh cannot pass its request rules; use HTTPS")
        return Judgement(self.network.unlisted if grant else "deny", "network.allow", grant=grant)

    def _allows(self, host: Host, port: int | None) -> bool:
        if _first(self.network.allow, host, port):
            return True
        return any(rule.endpoint.opens(host, port) for rule, _ in self._allow_requests)

    def _restriction(self, action: str, host: Host, port: int | None) -> Judgement | None:
        found = Judgement("deny" if action == "deny" else "ask")
        for rule in self._rules:
            if rule.action == action and in_domain(rule.host or "", str(host)):
                return replace(found, rule=rule.text, source=rule.source, by_agent=True)
        for entry in self.network.deny if action == "deny" else self.network.ask:
            if parse_endpoint(entry.value).closes(host, port):
                return replace(found, rule=f"network.{action}: {entry.value}", source=entry.source)
        return None

    def _names_private(self, address: Address, port: int | None) -> bool:
        """Whether a range says so on purpose. One such as 0.0.0.0/0 means the public internet."""
        endpoints = [parse_endpoint(entry.value) for entry in self.network.allow]
        endpoints += [rule.endpoint for rule, _ in self._allow_requests]
        return any(each.is_narrow(is_metadata(address)) and each.opens(address, port) for each in endpoints)

    def _soften(self, judgement: Judgement) -> Judgement:
        if self._mode == "audit" and judgement.action != "allow":
            return replace(judgement, action="audit")
        return judgement

    @cached_property
    def _allow_requests(self) -> list[tuple[RequestRule, Entry]]:
        return [(parse_request_rule(entry.value), entry) for entry in self.network.allow_requests]

    @cached_property
    def _deny_requests(self) -> list[tuple[RequestRule, Entry]]:
        return [(parse_request_rule(entry.value), entry) for entry in self.network.deny_requests]


def _first(entries: Iterable[Entry], host: Host, port: int | None) -> Entry | None:
    return next((entry for entry in entries if parse_endpoint(entry.value).opens(host, port)), None)


def _for_host(
    rules: list[tuple[RequestRule, Entry]], host: Host, port: int
) -> list[tuple[RequestRule, Entry]]:
    return [(rule, entry) for rule, entry in rules if rule.endpoint.closes(host, port)]


def _entry(host: Host, port: int | None) -> str:
    if port is None or port in WEB_PORTS:
        return f"[{host}]" if ":" in str(host) else str(host)
    return host_port(host, port)


def _grant(host: Host, port: int | None) -> Grant | None:
    """The entry that would allow it. None for a metadata service, which holds secrets."""
    if isinstance(host, str):
        return Grant("network.allow", _entry(host, port))
    if is_metadata(host):
        return None
    return Grant("network.allow", host_port(host, port) if port else _entry(host, None))


def _path_pattern(request: Request) -> str:
    """The path itself, or where its readings differ, whatever lies below the part that they share."""
    path = "/".join(quote(part, safe="@:+,=!$&'()") for part in request.literal)
    if request.literal == request.loose and "%2A" not in path:
        return path
    shared = path.partition("%")[0]
    return shared + ("*/**" if shared.rpartition("/")[2] else "**")


def in_domain(pattern: str, host: str) -> bool:
    """A WebFetch domain: a leading `*.` is any subdomain, and any other `*` stays within a label."""
    if pattern == "*":
        return True
    rest = pattern.removeprefix("*.")
    wanted, labels = str(parse_host(rest) or rest.lower().removesuffix(".")).split("."), host.split(".")
    extra = len(labels) - len(wanted)
    return (extra > 0 if rest != pattern else extra == 0) and all(map(fits, wanted, labels[extra:]))


class Offline(NetworkPolicy):
    """The network of a throwaway view: nothing but the session's own loopback, whatever the profile and mode.

    It grants nothing. `real` only says why a real run would have been refused too.
    """

    def __init__(self, real: NetworkPolicy) -> None:
        super().__init__(Network(), (), "enforce")
        self._real = real

    def judge_host(self, host: str, port: int | None) -> Judgement:
        if (parsed := parse_host(host)) is not None and is_loopback(parsed):
            return super().judge_host(host, port)
        judgement = self._real.judge_host(host, port)
        return OFFLINE if judgement.action == "allow" else replace(judgement, action="deny")

    def judge_host_port(self, port: int) -> Judgement:
        judgement = self._real.judge_host_port(port)
        return OFFLINE if judgement.action == "allow" else judgement
