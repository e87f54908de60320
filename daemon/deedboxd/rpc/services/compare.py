"""The Compare service. Its machinery is imported on first use, since most daemons never need it."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import grpc
from msgspec.structs import replace

from deedbox.api.text import printable
from deedbox.api.v1 import compare_pb2, compare_pb2_grpc
from deedbox.api.v1.compare_pb2 import CompareCommandsResponse, ProbeRulesResponse
from deedboxd.errors import Refusal
from deedboxd.policy.agent_rules import Rule
from deedboxd.rpc.services.runs import when_over
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import MAX_ARGUMENT_BYTES
from deedboxd.runs.wire import read_context

if TYPE_CHECKING:
    from deedboxd.tools.compare.agents import AgentSetup
    from deedboxd.tools.compare.dry_runner import DryRunner

DEFAULT_SECONDS = 30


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
            yield CompareCommandsResponse(result=result)

    def ProbeRules(
        self, request: compare_pb2.ProbeRulesRequest, call: grpc.ServicerContext
    ) -> Iterator[ProbeRulesResponse]:
        from deedboxd.tools.compare.advice import advise
        from deedboxd.tools.compare.decoy_project import DecoyProject
        from deedboxd.tools.compare.own_scripts import stopped_scripts
        from deedboxd.tools.compare.probe import Plan, plans_for, probe

        runner, setups, warnings = self._begin(request.options, call)
        with DecoyProject(runner) as decoys:
            planned: list[Plan] = []
            jobs: list[Callable[[], compare_pb2.ProbedRule]] = []
            patches: list[compare_pb2.RulePatch] = []
            additions: dict[Rule, list[str]] = {}
            for agent in setups:
                plans = list(plans_for(runner, decoys, agent))
                patched, file_patches = advise(agent, plans)
                jobs += (
                    partial(probe, runner, decoys, plan, patched.model if patched else None) for plan in plans
                )
                planned += plans
                patches += file_patches
                additions |= patched.additions if patched else {}
            scripts = {
                agent.context.agent: stopped_scripts(agent.effective, runner.folders.state)
                for agent in setups
            }
            outline = _outline(setups, len(jobs), warnings)
            outline.patches.extend(patches)
            yield ProbeRulesResponse(outline=outline)
            for plan, result in zip(planned, runner.each(jobs), strict=True):
                result.add.extend(map(printable, additions.get(plan.rule, ())))
                result.scripts.extend(scripts[plan.rule.agent].get(plan.rule.text, ()))
                yield ProbeRulesResponse(result=result)

    def _begin(
        self, options: compare_pb2.CompareOptions, call: grpc.ServicerContext
    ) -> tuple["DryRunner", list["AgentSetup"], list[str]]:
        from deedboxd.tools.compare.agents import find_agents
        from deedboxd.tools.compare.dry_runner import DryRunner

        folders = self._daemon.folders
        context = replace(read_context(options.context), agent=None)
        setups, warnings = find_agents(context, folders, options.agents, options.hooks)
        runner = DryRunner(self._daemon.sessions.wardens, folders)
        when_over(call, runner.stop)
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
