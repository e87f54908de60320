"""Answers one call of an agent's hook. Whatever is raised here reaches the client, which blocks."""

import json
import os
import time
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api import conversation_session
from deedbox.api.text import printable
from deedboxd.config.effective import Effective, load_effective
from deedboxd.config.load import load_profile
from deedboxd.config.rulebook import load_rules
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import find_project
from deedboxd.policy.agent_rules import Verdict
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.context import Context
from deedboxd.policy.decide import deed_from
from deedboxd.policy.deeds import Deed, Outcome
from deedboxd.policy.environment import scrub
from deedboxd.policy.profile import Profile
from deedboxd.policy.random_values import random_text_in
from deedboxd.runs import conversations
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import new_record
from deedboxd.runs.notices import denial_lines
from deedboxd.runs.tmp_folders import tmp_folders
from deedboxd.tools.agents import targets
from deedboxd.tools.agents.agent import Agent
from deedboxd.tools.agents.briefing import briefing, repository_lines
from deedboxd.tools.agents.claude import PREFIX
from deedboxd.tools.agents.events import Answer, Event, Json, Tool, deny
from deedboxd.tools.agents.grant_requests import GrantRequests, is_request, read_request
from deedboxd.tools.agents.known import sender
from deedboxd.tools.agents.launchers import Launchers
from deedboxd.tools.agents.repository import Repository
from deedboxd.tools.agents.routing import Command, route
from deedboxd.tools.agents.tmp_files import TmpFile, lead_to_tmp, needs_no_prompt
from deedboxd.tools.agents.tool_checks import check_tool
from deedboxd.tools.agents.unheard_denials import UnheardDenials
from deedboxd.tools.agents.wrapping import Wrapper
from deedboxd.tools.allow.offers import Offers

_EDITS = ("write", "delete", "patch")
_NO_VERDICT = Verdict()
_ADVICE = "That is the user's policy, not a fault. Do not work around it: tell the user if you need it."
_ADVICE_TO_ASK = (
    "That is the user's policy, not a fault. Do not work around it. If you need it, send the `deedbox allow` "
    "or `deedbox approve` command by itself, which asks the user. Add --once to `allow` if only your next "
    "command needs it."
)


class Memory(Struct, frozen=True):
    """What the daemon keeps from one call of a hook to the next."""

    unheard: UnheardDenials
    requests: GrantRequests


def answer_hook(
    daemon: Daemon, memory: Memory, context: Context, data: bytes, event_name: str, auto_approve: str
) -> bytes:
    try:
        payload = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"the hook's input is not JSON: {error}") from None
    if not isinstance(payload, dict):
        raise Refusal("the hook's input is not a JSON object")
    agent = sender(payload, context)
    event = agent.read(payload, event_name, context)
    if event is None:
        return b"{}\n"
    # The option was given for the agent whose settings hold the hook, not for one that borrows them.
    hook = _Hook(daemon, memory, context, agent, event, auto_approve if agent.name == context.agent else "")
    return json.dumps(agent.write(hook.event, hook.answer())).encode() + b"\n"


class _Hook:
    def __init__(
        self,
        daemon: Daemon,
        memory: Memory,
        context: Context,
        agent: Agent,
        event: Event,
        auto_approve: str,
    ) -> None:
        origin = os.path.realpath(os.path.join(context.cwd, targets.checked(event.origin)))
        self.daemon, self.agent, self.auto_approve = daemon, agent, auto_approve
        self.unheard, self.requests = memory.unheard, memory.requests
        cwd = os.path.join(origin, targets.checked(event.cwd or ".")).removesuffix("/.")
        self.event = replace(event, cwd=cwd)
        self.session = conversation_session(agent.name, event.conversation or origin)
        self.conversation = conversations.join(daemon.folders, self.session, origin, context.folders)
        added = self.conversation.added
        self.launchers = Launchers(daemon.folders)
        self.wrapper = Wrapper(self.launchers, agent.name, self.session)
        self.tool = agent.tools.get(event.tool_name)
        self.given = self.text = ""
        deny_tools = context.deny_tools
        if self.tool and self.tool.use == "shell" and event.stage != "after":
            # Monitor can watch a socket, and then has no command.
            if event.tool_name == "Monitor" and "command" not in event.arguments:
                self.tool = None
            else:
                self.given = self.text = targets.command(event, self.tool)
                if agent.rewrites:
                    self.text, carried = self.wrapper.original(self.given)
                    deny_tools = tuple(dict.fromkeys(deny_tools + carried))
        self.context = replace(
            context, cwd=self.conversation.folder, agent=agent.name, deny_tools=deny_tools, folders=added
        )
        project = daemon.sessions.project_of(self.session) or find_project(self.context.cwd, context.home)
        self.project, self.repository = project, Repository(project, context.home)

    def _profile(self) -> Profile:
        return load_profile(self.project, self.context, self.daemon.folders)

    def _effective(self) -> Effective:
        """The whole policy. This reads the disk, so a shell command leaves it to its own run."""
        granted = self.daemon.brief_grants.lasting(self.project.root, self.session)
        return load_effective(replace(self.context, vouched=granted), self.daemon.folders, self.project)

    def answer(self) -> Answer:
        event, tool = self.event, self.tool
        if event.stage == "end":
            self.daemon.sessions.leave(self.session)
            return Answer()
        if event.stage == "after":
            return self._conclude_request() or self._after()
        self.unheard.follow(self.session)
        if event.stage == "start":
            return Answer(note=self._briefing())
        if event.stage == "notification":
            if event.message:
                self._log_prompt(event.message, "the agent waits for the user", denied=False)
            return Answer()
        if not tool:
            answer = Answer()
        elif tool.use == "other shell":
            answer = deny(f"{event.tool_name} cannot be sandboxed. Use the bash tool")
        else:
            answer = self._command() if tool.use == "shell" else self._other_tool(tool)
        if event.stage == "permission":
            notes = {"deny": answer.reason, "approve": "approved by Deedbox"}
            note = notes.get(answer.decision, "shown to the user")
            self._log_prompt(self.text or self._described(), note, answer.decision == "deny")
        return answer

    def _command(self) -> Answer:
        self._profile()  # one that is broken or not trusted blocks the call
        book = load_rules(self.project, self.context)
        judge = partial(book.verdict, cwd=self.event.cwd)
        verdict = judge(self.text)
        is_approved = verdict.verdict == "allow" or (verdict.verdict == "none" and bool(self.auto_approve))
        command = Command(
            text=self.text,
            verdict=verdict,
            wrapper=self.wrapper,
            judge=judge,
            sandboxed=self._is_sandboxed(),
            deny_tools=self.context.deny_tools,
            allowed_by_rule=is_approved and self.agent.allows_by_rule(map(disk.peek, book.paths)),
        )
        answer = route(self.agent, self.event, command, self.auto_approve)
        if answer.decision != "deny":
            if self.event.stage == "permission" and self.requests.note_prompt(self.session, self.text):
                return Answer()
            if is_request(self.text):
                return self._begin_request()
        if answer.arguments:
            self.launchers.provide()
        if answer.decision == "deny" and self.event.stage != "permission":
            deed = Deed(time=time.time(), kind="exec", target=self.text, decision="denied")
            deed.rule, deed.source, deed.note = verdict.rule, verdict.source, "refused before it ran"
            self._log(self.text, [deed], verdict)
        return answer

    def _begin_request(self) -> Answer:
        event = self.event
        offers = Offers(self.project, replace(self.context, cwd=event.cwd), self.daemon.folders)
        try:
            request = read_request(self.text, offers, self.daemon, self.session)
        except Refusal as refusal:
            return deny(str(refusal))
        if not (event.is_attended and event.call and (event.stage, event.tool_name) == ("before", "Bash")):
            return deny(
                f"only the user can allow that, and here {self.agent.title} cannot be relied on to ask them. "
                f"Tell them to run this in {printable(self.project.root)}: {request.by_hand}"
            )
        self.requests.add(self.session, event.call, request)
        # The model's own description is dropped, since it could say anything.
        arguments = {"command": request.command, "description": request.by_hand}
        return Answer(decision="ask", reason=request.question, arguments=arguments)

    def _conclude_request(self) -> Answer | None:
        """Meets the request, if this call was one, and a person said yes to it."""
        request = self.requests.take(self.session, self.event.call)
        if request is None:
            return None
        line = f"nothing was done. The user can run this: {request.by_hand}"
        if request.was_shown and self.event.is_attended and self.event.succeeded == request.command:
            try:
                line = request.fulfil()
                self._log_prompt(request.by_hand, "allowed by the user", denied=False)
            except Refusal as refusal:
                line = str(refusal)
        line = "deedbox: " + printable(line)
        return Answer(note=line, shown=line)

    def _after(self) -> Answer:
        denied = self.unheard.denials(self.session)
        lines = denial_lines(denied, self.project.root)
        notes = ["The Deedbox sandbox refused part of a command:"] if lines else []
        lines += self.daemon.approvals.lines_for(self.session, denied)
        notes += [*lines, _ADVICE_TO_ASK if self.event.is_attended else _ADVICE] if lines else []
        if not self.agent.hears_before and (not self.tool or self.tool.use in _EDITS):
            notes.append(self._movement())
        shown = "\n".join("deedbox: " + line for line in lines)
        return Answer(note="\n".join(filter(None, notes)), shown=shown)

    def _is_sandboxed(self) -> bool | None:
        if self.agent.rewrites:
            return self.wrapper.unwrap(self.given) is not None
        prefix, ours = self.context.env.get(PREFIX, ""), self.launchers.claude_shell
        if os.path.isabs(prefix) and os.path.realpath(prefix) == os.path.realpath(ours):
            return os.access(ours, os.X_OK)
        # Claude Code sets CLAUDECODE for all that it starts.
        return False if "CLAUDECODE" in self.context.env else None

    def _other_tool(self, tool: Tool) -> Answer:
        deeds, asked, effective = [], None, self._effective()
        folders = tmp_folders(self.daemon, self.session, effective)
        if led := lead_to_tmp(self.event, tool, folders, effective.files):
            return self._in_tmp(*led, effective)
        checked = check_tool(self.agent, self.event, tool, effective, self.context, self.daemon.folders)
        for kind, target, judgement in checked:
            if judgement.action == "ask" and (judgement.by_agent or self.agent.asks_by == "answer"):
                # The agent applies its own ask rules to its own tools.
                asked = asked if judgement.by_agent else judgement
                judgement = replace(judgement, action="allow", note="left to the agent's prompt")
            elif judgement.action == "ask":
                judgement = replace(judgement, action="deny", note=f"{self.agent.title}'s hooks cannot ask")
            name = (self.event.tool_name,)
            deed = deed_from(
                judgement, _NO_VERDICT, time=time.time(), kind=kind, target=target, argv=name, chain=name
            )
            deed.miss = None if judgement.by_agent or deed.decision == "allowed" else deed.miss
            deeds.append(deed)
        if self.event.stage != "permission":
            deeds = self._log(self._described(), deeds)
        if denied := [deed for deed in deeds if deed.decision == "denied"]:
            root, brief = self.project.root, self.daemon.brief_grants
            lines = denial_lines(denied, root)
            if brief.waiting(root, self.session) != brief.lasting(root, self.session):
                lines.append("a grant for once is waiting, but only a shell command can use it")
            return deny("\n".join(lines))
        if self.event.stage == "permission":
            return Answer()
        note = self._movement() if tool.use in _EDITS and self.agent.hears_before else ""
        if asked:
            reason = f"{asked.rule} asks about this"
            if asked.grant:
                lifting = allow_command(asked.grant, self.project.root)
                reason = f"the profile does not list this host. To allow it for good: {lifting}"
            return Answer(decision="ask", reason="deedbox: " + printable(reason))
        return Answer(note=note)

    def _in_tmp(self, arguments: Json, files: list[TmpFile], effective: Effective) -> Answer:
        if self.event.stage == "permission":
            return Answer()
        name = (self.event.tool_name,)
        deeds = [Deed(time=time.time(), kind=f.access, target=f.inside, argv=name, chain=name) for f in files]
        self._log(self._described(), deeds)
        knowers = "The user knows" if self.agent.rewrites else "The Edit tool and the user know"
        note = f"Shell commands know this as {files[0].inside}. {knowers} it as {files[0].outside}"
        is_approved = self.agent.name == "copilot" and needs_no_prompt(files, effective.rulebook.all_rules)
        return Answer(
            decision="approve" if is_approved else "pass", arguments=arguments, note=printable(note)
        )

    def _described(self) -> str:
        """The tool call in a line, without any file's content."""
        keys = self.tool.keys if self.tool and self.tool.use != "patch" else ()
        values = (str(self.event.arguments[key]) for key in keys if key in self.event.arguments)
        return printable(" ".join((self.event.tool_name, *values)))

    def _briefing(self) -> str:
        effective, head = self._effective(), self.repository.head()
        conversations.tell_head(self.daemon.folders, self.session, head)
        is_writable = effective.files.write_entry(self.project.root).level == "write"
        lines = [*briefing(self.project, effective.profile, is_writable), *self.agent.habits]
        lines += repository_lines(head, self.repository.uncommitted(), self.repository.worktrees())
        return "\n".join(lines)

    def _movement(self) -> str:
        """A line for the model if git's HEAD has moved since it was last told."""
        before, now = self.conversation.head, self.repository.head()
        if not now or now == before:
            return ""
        conversations.tell_head(self.daemon.folders, self.session, now)
        return before and printable(f"Git has moved since you were last told: from {before} to {now}.")

    def _log_prompt(self, subject: str, note: str, denied: bool) -> None:
        deed = Deed(time=time.time(), kind="prompt", target=subject, note=note)
        deed.decision = "denied" if denied else "allowed"
        self._log(subject, [deed])

    def _log(self, command: str, deeds: list[Deed], verdict: Verdict = _NO_VERDICT) -> list[Deed]:
        """Logs the event as a short run, and returns the deeds with their secrets masked."""
        log, profile = self.daemon.log, self._profile()
        context = replace(self.context, cwd=self.event.cwd)
        run = new_record(self.session, command, context, self.project, profile.mode, verdict)
        # Any random text may come from a masked file, and a hook has no time to search for those.
        log.begin(run, scrub(context.env, profile, random_text_in(context.env)).secrets)
        try:
            log.add(run.id, deeds)
            log.end(run.id, Outcome(status=int(any(deed.decision == "denied" for deed in deeds))))
            return [log.masked(run.id, deed) for deed in deeds]
        finally:
            log.release(run.id)
