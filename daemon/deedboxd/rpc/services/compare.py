"""The Compare service. Its machinery is imported on first use, since most daemons never need it."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import grpc
from msgspec.structs import replace

from deedbox.api.text import printable
from deedbox.api.v1 import compare_pb2, compare_pb2_grpc
from deedbox.api.v1.compare_pb2 import CompareCommandsResponse, ProbeRulesResponse
from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.deeds import RunRecord
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import MAX_ARGUMENT_BYTES
from deedboxd.runs.wire import deed_message, read_context

if TYPE_CHECKING:
    from deedboxd.tools.compare.advice import FilePatch
    from deedboxd.tools.compare.agents import AgentSetup
    from deedboxd.tools.compare.commands import Comparison
    from deedboxd.tools.compare.dry_runner import DryRunner

DEFAULT_SECONDS = 30
_NO_RUN = RunRecord(id="", session="", time=0, command="", cwd="", project="", mode="")


class Compare(compare_pb2_grpc.CompareServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def CompareCommands(
        self, request: compare_pb2.CompareCommandsRequest, call: grpc.ServicerContext
    ) -> Iterator[CompareCommandsResponse]:
        from deedboxd.tools.compare.commands import compare

        _check(request)
        runner, setups, warnings = self._begin(request.options, call)
        seconds = request.timeout_seconds or DEFAULT_SECONDS
        jobs = [
            partial(compare, runner, agent, os.fsdecode(command.text), os.fsdecode(command.cwd), seconds)
            for command in request.commands
            for agent in setups
        ]
        yield CompareCommandsResponse(outline=_outline(setups, len(jobs), warnings))
        for result in runner.each(jobs):
            yield CompareCommandsResponse(result=_comparison(result))

    def ProbeRules(
        self, request: compare_pb2.ProbeRulesRequest, call: grpc.ServicerContext
    ) -> Iterator[ProbeRulesResponse]:
        from deedboxd.tools.compare.advice import advise
        from deedboxd.tools.compare.decoy_project import DecoyProject
        from deedboxd.tools.compare.own_scripts import stopped_scripts
        from deedboxd.tools.compare.probe import Probed, plans_for, probe

        runner, setups, warnings = self._begin(request.options, call)
        with DecoyProject(runner) as decoys:
            jobs: list[Callable[[], Probed]] = []
            patches: list[compare_pb2.RulePatch] = []
            additions: dict[Rule, list[str]] = {}
            for agent in setups:
                plans = list(plans_for(runner, decoys, agent))
                patched, file_patches = advise(agent, plans)
                jobs += (
                    partial(probe, runner, decoys, plan, patched.model if patched else None) for plan in plans
                )
                patches += map(_patch, file_patches)
                additions |= patched.additions if patched else {}
            scripts = {
                agent.context.agent: stopped_scripts(agent.effective, runner.folders.state)
                for agent in setups
            }
            outline = _outline(setups, len(jobs), warnings)
            outline.patches.extend(patches)
            yield ProbeRulesResponse(outline=outline)
            for result in runner.each(jobs):
                message = compare_pb2.ProbedRule(
                    agent=result.rule.agent,
                    action=result.rule.action,
                    rule=printable(result.rule.text),
                    source=os.fsencode(result.rule.source),
                    spellings=(
                        compare_pb2.Spelling(
                            command=printable(command), verdict=verdict, deedbox=fate, patched=closed
                        )
                        for command, verdict, fate, closed in result.spellings
                    ),
                    add=map(printable, additions.get(result.rule, ())),
                    note=printable(result.note),
                    hook_faults=_faults(result.faults),
                )
                for script, command, certain in scripts[result.rule.agent].get(result.rule.text, ()):
                    message.scripts.add(script=printable(script), command=printable(command), certain=certain)
                yield ProbeRulesResponse(result=message)

    def _begin(
        self, options: compare_pb2.CompareOptions, call: grpc.ServicerContext
    ) -> tuple["DryRunner", list["AgentSetup"], list[str]]:
        from deedboxd.tools.compare.agents import find_agents
        from deedboxd.tools.compare.dry_runner import DryRunner

        folders = self._daemon.folders
        context = replace(read_context(options.context), agent=None)
        setups, warnings = find_agents(context, folders, options.agents, options.hooks)
        runner = DryRunner(self._daemon.sessions.wardens, folders)
        if not call.add_callback(runner.stop):
            runner.stop()
        return runner, setups, warnings


def _check(request: compare_pb2.CompareCommandsRequest) -> None:
    if not request.timeout_seconds >= 0:
        raise Refusal("the time-out must be a positive number of seconds")
    for number, command in enumerate(request.commands, 1):
        if b"\0" in command.text or b"\0" in command.cwd:
            raise Refusal(f"command {number} holds a NUL byte, which Linux cannot pass on")
        if len(command.text) > MAX_ARGUMENT_BYTES:
            raise Refusal(
                f"command {number} has {len(command.text):,} bytes; Linux's limit is {MAX_ARGUMENT_BYTES:,}"
            )


def _outline(setups: list["AgentSetup"], total: int, warnings: list[str]) -> compare_pb2.CompareOutline:
    agents = [agent.context.agent or "" for agent in setups]
    return compare_pb2.CompareOutline(agents=agents, total=total, warnings=map(printable, warnings))


def _patch(patch: "FilePatch") -> compare_pb2.RulePatch:
    lines = patch.masked.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return compare_pb2.RulePatch(
        folder=os.fsencode(patch.folder),
        in_project=patch.in_project,
        diff=os.fsencode(patch.diff),
        shown=("\t".join(map(printable, line.split("\t"))) for line in lines),
    )


def _faults(faults: Iterable[tuple[str, str]]) -> list[compare_pb2.HookFault]:
    return [
        compare_pb2.HookFault(hook=printable(hook), problem=printable(problem)) for hook, problem in faults
    ]


def _comparison(result: "Comparison") -> compare_pb2.Comparison:
    return compare_pb2.Comparison(
        command=os.fsencode(result.command),
        agent=result.agent,
        verdict=result.verdict.verdict,
        rule=printable(result.verdict.rule or ""),
        source=os.fsencode(result.verdict.source or ""),
        outcome=result.outcome,
        deeds=(deed_message(_NO_RUN, deed) for deed in result.deeds),
        deeds_left_out=result.left_out,
        route=result.route,
        status=result.status,
        caveats=map(printable, result.caveats),
        hook_faults=_faults(result.faults),
    )
