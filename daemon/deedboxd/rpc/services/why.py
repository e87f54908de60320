"""The services that say what would happen, and run nothing: Rules (`check`) and Explanations (`why`)."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from itertools import dropwhile, groupby
from urllib.parse import urlsplit

import grpc
from msgspec import Struct

from deedbox.api.subjects import absolute, kinds_of
from deedbox.api.text import printable
from deedbox.api.v1 import rules_pb2, rules_pb2_grpc, why_pb2, why_pb2_grpc
from deedboxd.config.effective import Effective, load_effective
from deedboxd.config.rulebook import load_rules
from deedboxd.errors import Refusal
from deedboxd.host.project_root import find_project, project_for
from deedboxd.log.reader import Selection
from deedboxd.log.store import Log
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.allow_command import allow_command, grant_of
from deedboxd.policy.commands import Program
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import Grant, Judgement
from deedboxd.rules.variables import expanded
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import grant_text, read_context

Finding = tuple[str, str, Judgement]

_DECISIONS = {"allow": "allowed", "deny": "denied", "ask": "asked", "audit": "audited"}
_PORTS = {"http": 80, "https": 443, "ssh": 22, "git": 9418}
_NOT_THE_HOSTS = {"private": "this is the sandbox's own copy", "cache": "this is the project's own copy"}


class Question(Struct, frozen=True):
    subject: str
    caller: Context
    effective: Effective
    # Makes a path real. For a run it follows no link, since that would tell where a hidden one leads.
    resolve: Callable[[str], str]

    def path_of(self, word: str) -> str:
        return self.resolve(absolute(word, self.caller.cwd, self.caller.home))


class Rules(rules_pb2_grpc.RulesServicer):
    def CheckText(
        self, request: rules_pb2.CheckTextRequest, _: grpc.ServicerContext
    ) -> rules_pb2.CheckTextResponse:
        context = read_context(request.context)
        book = load_rules(project_for(context), context)
        found = book.verdict(os.fsdecode(request.text), context.cwd)
        return rules_pb2.CheckTextResponse(
            verdict=found.verdict, rule=printable(found.rule or ""), source=os.fsencode(found.source or "")
        )


class Explanations(why_pb2_grpc.ExplanationsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def Why(self, request: why_pb2.WhyRequest, context: grpc.ServicerContext) -> why_pb2.WhyResponse:
        subject = os.fsdecode(request.subject)
        if not subject:
            denied = denials(self._daemon.log, Selection(last=True, denied=True))
            return why_pb2.WhyResponse(explanations=(*denied, *self._last_withheld(request)))
        caller = read_context(request.context)
        question = Question(subject, caller, load_effective(caller, self._daemon.folders), os.path.realpath)
        kinds = [request.kind] if request.kind else kinds_of(subject, caller.cwd, caller.home)
        return why_pb2.WhyResponse(explanations=explain(question, kinds))

    def _last_withheld(self, request: why_pb2.WhyRequest) -> Iterator[why_pb2.Explanation]:
        if request.context.cwd:
            caller = read_context(request.context)
            root = find_project(caller.cwd, caller.home).root
            yield from withheld_variables(self._daemon.withheld.of(root), root)


def explain(question: Question, kinds: list[str]) -> list[why_pb2.Explanation]:
    if not set(kinds) <= _EXPLAINERS.keys() or "\0" in question.subject + question.caller.cwd:
        raise Refusal("the subject must be a path, a host or a command")
    if kinds == ["command"] and question.subject.removeprefix("$") in question.caller.env:
        kinds = ["variable"]
    found = (finding for kind in kinds for finding in _EXPLAINERS[kind](question))
    return [_message(finding, question.effective.project.root) for finding in found]


def denials(log: Log, selection: Selection) -> Iterator[why_pb2.Explanation]:
    for run, deed in log.deeds(selection):
        judgement = Judgement("deny", deed.rule, deed.source, grant=deed.grant, note=deed.note)
        target = shlex.join(deed.argv) if deed.kind == "exec" else deed.target
        message = _message((deed.kind, target, judgement), run.project)
        if grant := grant_of(deed):
            message.allow = allow_command(grant, run.project)
        yield message


def withheld_variables(reasons: Mapping[str, str], root: str) -> Iterator[why_pb2.Explanation]:
    return (_message(_withheld(name, reason), root) for name, reason in reasons.items())


def _message(finding: Finding, root: str) -> why_pb2.Explanation:
    kind, target, judgement = finding
    return why_pb2.Explanation(
        kind=kind,
        target=os.fsencode(target),
        decision=_DECISIONS[judgement.action],
        rule=printable(judgement.rule or ""),
        source=os.fsencode(judgement.source or ""),
        grant=grant_text(judgement.grant) if judgement.grant else "",
        allow=allow_command(judgement.grant, root) if judgement.grant else "",
        note=printable(judgement.note or ""),
    )


def _path(question: Question) -> Iterator[Finding]:
    path, effective = question.path_of(question.subject), question.effective
    reading = effective.files.judge("read", path)
    yield "read", path, (reading.action == "allow" and effective.files.ignoring(path)) or reading
    judgement = effective.files.judge("write", path)
    note = _NOT_THE_HOSTS.get(effective.files.write_entry(path).level)
    yield "write", path, Judgement("allow", note=note) if judgement.action == "allow" else judgement


def _host(question: Question) -> Iterator[Finding]:
    subject = question.subject
    bare_ipv6 = subject.count(":") > 1 and "[" not in subject and "//" not in subject
    try:
        url = urlsplit(subject if "://" in subject else f"//[{subject}]" if bare_ipv6 else "//" + subject)
        host, port = url.hostname or "", url.port or _PORTS.get(url.scheme, 443)
    except ValueError as error:
        raise Refusal(f"{subject!r} is not a host: {error}") from None
    yield "connect", f"{host}:{port}", question.effective.network.judge_host(host, port)


def _variable(question: Question) -> Iterator[Finding]:
    name = question.subject.removeprefix("$")
    reason = question.effective.variables(question.caller).withheld.get(name)
    yield _withheld(name, reason) if reason else ("variable", name, Judgement("allow"))


def _withheld(name: str, reason: str) -> Finding:
    return "variable", name, Judgement("deny", f"withheld, since {reason}", grant=Grant("env.pass", name))


def _command(question: Question) -> Iterator[Finding]:
    subject, caller, effective = question.subject, question.caller, question.effective
    withheld = effective.variables(caller).withheld
    yield from (_withheld(name, withheld[name]) for name in sorted(expanded(subject, withheld)))
    verdict = effective.rulebook.verdict(subject, caller.cwd)
    if verdict.verdict in ("deny", "ask"):
        yield (
            "text",
            subject,
            Judgement("deny" if verdict.verdict == "deny" else "ask", verdict.rule, verdict.source),
        )
    words = shlex.shlex(subject, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        parts = [
            list(part) for is_mark, part in groupby(words, lambda w: w and w[0] in "();|&") if not is_mark
        ]
    except ValueError as error:
        raise Refusal(f"cannot read the command: {str(error).lower()}") from None
    for part in parts:
        if argv := tuple(dropwhile(re.compile(r"\w+=").match, part)):
            found = shutil.which(argv[0], path=caller.env.get("PATH")) if "/" not in argv[0] else None
            path = question.path_of(found or argv[0])
            names = frozenset(map(os.path.basename, (argv[0], path)))
            program = Program(names, argv[1:], argv[0], path, caller.cwd)
            judgement = effective.policy.commands.judge([program], Verdict())
            unseen = Judgement("allow", note="what it goes on to do is judged when it runs")
            yield "exec", shlex.join(argv), unseen if judgement.action == "allow" else judgement


_EXPLAINERS = {"path": _path, "host": _host, "command": _command, "variable": _variable}
