"""Runs one command for one agent, and sets the verdict on its text beside its deeds."""

import os
import re
import shutil
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from deedbox.api import SYSTEM_PATH
from deedbox.api.text import printable
from deedbox.api.v1 import compare_pb2
from deedboxd.config.effective import load_effective
from deedboxd.host.repository import head_commit
from deedboxd.policy.deeds import Deed, RunRecord
from deedboxd.policy.masking import Masker, secrets_in
from deedboxd.policy.mount_plan import Mount
from deedboxd.policy.network import OFFLINE
from deedboxd.policy.patterns import within
from deedboxd.runs.orders import RunSpec
from deedboxd.runs.wire import deed_message
from deedboxd.tools.compare.agents import AgentSetup
from deedboxd.tools.compare.dry_runner import MAX_DEEDS, DryResult, DryRunner
from deedboxd.tools.compare.hook_replay import Replay, fault_messages, guesses_for
from deedboxd.tools.compare.outcomes import outcome_of
from deedboxd.tools.report.routes import route

_ABSENT = "/dev/shm/.deedbox-absent"
_NOT_FOUND = re.compile(r": ([A-Za-z][\w.+-]{0,63}): (?:command )?not found$", re.MULTILINE)
_STOOD_IN = re.compile(r"(\w[\w.+-]{0,63})-is-not-installed")
_PLAIN_NAME = re.compile(r"\w[\w.+-]{0,63}")
# Each stand-in is a mount.
_MAX_ABSENT = 200
_NO_RUN = RunRecord(id="", session="", time=0, command="", cwd="", project="", mode="")


def compare(
    runner: DryRunner, agent: AgentSetup, text: str, folder: str, timeout: float
) -> compare_pb2.Comparison:
    project = agent.effective.project
    folder = os.path.realpath(os.path.join(agent.context.cwd, folder))
    usable = (
        within(folder, project.root) and os.path.isdir(folder) and not agent.effective.files.hiding(folder)
    )
    context = replace(agent.context, cwd=folder) if usable else agent.context
    effective = load_effective(context, runner.folders, project)
    scrubbed = effective.variables(context)

    with Replay(runner, agent, context.cwd) as hooks:
        verdict = hooks.verdict(text, effective.rulebook.verdict(text, context.cwd))
        spec = RunSpec(
            command=text,
            context=context,
            effective=effective,
            env=scrubbed.env,
            verdict=verdict,
            commit=head_commit(project),
            timeout=min(timeout, effective.profile.limits.timeout or timeout),
        )
        guesses = (guess.split() for hook in agent.hooks for guess in guesses_for(agent, hook))
        named = effective.policy.commands.names | {words[0] for words in guesses if len(words) > 1}
        result = _try(runner, spec, named)
        # A hook may have other programs in mind than those that its script spells out.
        if agent.hooks and (unfound := set(_NOT_FOUND.findall(result.stderr + result.stdout))):
            result = _try(runner, spec, named | unfound)
        deeds = [
            deed if deed.argv == result.launch.argv else hooks.judge(deed, verdict) for deed in result.deeds
        ]
        how = _route(
            text, deeds, {hook.name for hook in agent.hooks if hooks.faults and hooks.objects(hook, text)}
        )

    covering = {rule.text for rule in effective.rulebook.rules} | {hook.name for hook in agent.hooks}
    masker = Masker(scrubbed.secrets | secrets_in(text))
    return compare_pb2.Comparison(
        command=os.fsencode(masker.text(text)),
        agent=context.agent or "",
        verdict=verdict.verdict,
        rule=printable(verdict.rule or ""),
        source=os.fsencode(verdict.source or ""),
        outcome=outcome_of(verdict, deeds, covering),
        deeds=(deed_message(_NO_RUN, masker.deed(deed)) for deed in deeds),
        deeds_left_out=result.left_out,
        route=how,
        status=result.outcome.status,
        caveats=(printable(masker.text(caveat)[:300]) for caveat in _caveats(result, bool(agent.hooks))),
        hook_faults=fault_messages((hook, masker.text(problem)) for hook, problem in hooks.faults),
    )


def _route(text: str, deeds: list[Deed], ignored_hooks: Collection[str]) -> str:
    first = min((deed for deed in deeds if deed.miss), key=lambda deed: deed.miss != "evaded", default=None)
    if not first:
        return ""
    return "the hook fails open" if first.rule in ignored_hooks else route(text, first)


def _try(runner: DryRunner, spec: RunSpec, programs: Collection[str]) -> DryResult:
    """A program that is not installed makes no exec, so a file that fails alike takes its place."""
    path = spec.env.get("PATH", SYSTEM_PATH)
    absent = [
        name for name in sorted(programs) if _PLAIN_NAME.fullmatch(name) and not shutil.which(name, path=path)
    ]
    stand_ins = [
        Mount("text", f"{_ABSENT}/{name}", False, f"#!/usr/bin/env {name}-is-not-installed\n".encode())
        for name in absent[:_MAX_ABSENT]
    ]
    if stand_ins:
        spec = replace(spec, extra_mounts=tuple(stand_ins), env=spec.env | {"PATH": f"{path}:{_ABSENT}"})
    with runner.view() as view:
        return view.run(spec)


def _caveats(result: DryResult, with_hooks: bool) -> Iterator[str]:
    status, limit = result.outcome.status, result.outcome.limit
    if limit == "timeout":
        yield f"it was stopped after {result.launch.timeout:g} s; --timeout gives it longer"
    elif limit:
        yield f"it went past limits.{limit}"
    elif absent := _STOOD_IN.search(result.stderr):
        yield f"{absent[1]} is not installed, so it failed"
    elif status and not any(deed.decision == "denied" and not deed.probe for deed in result.deeds):
        last_line = result.stderr.strip().splitlines()[-1:]
        yield ": ".join([f"it failed with status {status}", *last_line])
    if cut_off := sorted({deed.target for deed in result.deeds if deed.rule == OFFLINE.rule}):
        yield f"there was no network, so {cut_off[0]} was not reached"
    if with_hooks and result.left_out and sum(deed.kind == "exec" for deed in result.deeds) >= MAX_DEEDS:
        yield f"the hooks saw only its first {MAX_DEEDS} programs"
