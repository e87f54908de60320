"""Adds what only the user's own runs get, and neither a CI step nor a remote caller's run.

That is the grants for once, a socket for an agent's questions, and a person's say on unlisted paths.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from deedbox.api.v1.runs_pb2 import RunEvent, RunRequest, Start
from deedboxd.policy.context import Context
from deedboxd.protocol import ENDING_SIGNALS
from deedboxd.rpc.services.inquiries import open_inquiries
from deedboxd.runs import launching
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.launching import Caller, Prepared
from deedboxd.runs.relay import CTRL_C
from deedboxd.runs.wire import read_context
from deedboxd.tools.allow.unlisted_paths import PathQuestions


class LocalRun:
    def __init__(self, daemon: Daemon, start: Start) -> None:
        self._daemon, self._start = daemon, start
        self.questions = PathQuestions(daemon)
        # Set for a run whose refused paths are put to a person.
        self._asking: tuple[Prepared, Context] | None = None

    def prepare(self) -> Prepared:
        daemon, start = self._daemon, self._start
        context = read_context(start.context)
        if start.dry_run:
            return launching.prepare(daemon, start, Caller(context))
        project = launching.project_of_run(daemon, start, Caller(context))
        with daemon.brief_grants.taken(project.root, start.session) as granted:
            caller = Caller(replace(context, vouched=granted), project, may_inquire=True)
            prepared = launching.prepare(daemon, start, caller)
        if context.agent:  # no other session has the socket
            open_inquiries(daemon, prepared, context)
        if prepared.effective.profile.files.unlisted == "ask":
            self._asking = (prepared, context)
        return prepared

    def watched(self, requests: Iterator[RunRequest]) -> Iterator[RunRequest]:
        """The same requests. What would end the command also ends the wait for a person."""
        for request in requests:
            is_ctrl_c = self._start.HasField("terminal") and CTRL_C in request.stdin
            if is_ctrl_c or request.signal in ENDING_SIGNALS:
                self.questions.give_up()
            yield request

    def with_questions(self, events: Iterator[RunEvent]) -> Iterator[RunEvent]:
        for event in events:
            if self._asking and event.HasField("ended"):
                for line in self.questions.ask(*self._asking, is_named=bool(self._start.session)):
                    yield RunEvent(notice=line)
            yield event
