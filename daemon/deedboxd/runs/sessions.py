"""Sessions: each is a warden, the project that it began in, and its runs that still have processes."""

import os
import re
import secrets
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from deedbox.api.text import printable
from deedboxd import protocol
from deedboxd.errors import Refusal
from deedboxd.host.project_root import ProjectPlace
from deedboxd.host.repository import head_commit
from deedboxd.policy.context import Project
from deedboxd.protocol import AS_BEFORE, Launch
from deedboxd.runs.approvals import Approvals
from deedboxd.runs.tracking import Tracked
from deedboxd.runs.wardens import Wardens

IDLE_SECONDS = 8 * 3600
MAX_SESSIONS = 128
MAX_RUNS = 256
_WINDING_DOWN_SECONDS, _ENDING_SECONDS = 3, 15
_NAME = re.compile(r"[^\x00-\x1f\x7f-\x9f]{1,128}")
_SANDBOX_NAME = re.compile(r"(^|/)sandbox-[0-9a-f]{16}$")


def new_sandbox_name() -> str:
    return "sandbox-" + secrets.token_hex(8)


class Session:
    def __init__(self, name: str, project: Project, wardens: Wardens, approvals: Approvals) -> None:
        self.name, self.project, self._approvals = name, project, approvals
        self.place = ProjectPlace(project)
        self.commit = head_commit(project)
        self.began = time.time()
        self.link, self.warden = wardens.take()
        self.scratch = f"/proc/{self.warden.pid}/root{wardens.scratch}"
        self.runs: dict[str, Tracked] = {}
        self.last_used = time.monotonic()
        self.ending = ""
        self.is_agents = False
        # Whoever holds a sandbox's session is told of its end.
        self.when_ended: Callable[[], None] = lambda: None
        # Set once its conversation is over, so that it ends with its last process.
        self._is_left = False
        # The last word on withheld variables, which a session's runs do not repeat.
        self.told_withheld = ""
        # What befell its background jobs, which its next run tells of.
        self._untold: deque[str] = deque(maxlen=10)
        self._last: Launch | None = None
        self._launching = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def servers(self) -> str:
        """The folder in which it shares its servers. As in its warden, every live run must share them."""
        folders = {run.servers for run in list(self.runs.values())}
        return folders.pop() if len(folders) == 1 else ""

    def launch(self, tracked: Tracked, launch: Launch, stdio: Sequence[int]) -> None:
        with self._launching:
            if self.ending:
                tracked.release(self.ending)
                return
            tracked.servers = launch.servers
            self.runs[launch.run] = tracked
            self.is_agents, self._is_left = bool(tracked.record.agent), False
            while self._untold:
                tracked.tell(self._untold.popleft())
            # The warden keeps the last terms and plan, which are large, and the policy that it made of them.
            last, self._last = self._last, launch
            terms = None if last and last.terms is launch.terms else launch.terms
            plan = AS_BEFORE if last and last.plan == launch.plan else launch.plan
            self.link.send(replace(launch, terms=terms, plan=plan), stdio)

    def end(self, why: str) -> None:
        self.ending = self.ending or why
        self.link.hang_up()

    def leave(self) -> None:
        """Its conversation is over. A server that it started goes on, and the session with it."""
        self._is_left = True
        if not self.runs:
            self.end("its conversation ended")

    def wait(self) -> None:
        self._reader.join(_ENDING_SECONDS)
        if self._reader.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.warden.pid, signal.SIGKILL)
            self._reader.join()

    def _read(self) -> None:
        try:
            while message := self.link.receive()[0]:
                self._dispatch(message)
        finally:
            self.link.hang_up()
            with self._launching:
                if not self.ending:
                    cause = self.link.cause_of_death()
                    self.ending = f"the session's warden died, which ended every process in it: {cause}"
            self.link.close()
            self._approvals.forget(self)
            while self.runs:
                self.runs.popitem()[1].release(self.ending)
            self.when_ended()

    def _dispatch(self, message: object) -> None:
        match message:
            case protocol.Deeds(run, deeds):
                self.runs[run].add(deeds)
            case protocol.Journalled(run, settles):
                self.runs[run].read_journal(settles)
            case protocol.Started(run):
                self.runs[run].begin()
            case protocol.Exited(run):
                if self.ending:
                    self.runs[run].tell(self.ending)
                self.runs[run].finish(message)
            case protocol.Released(run, limit):
                tracked = self.runs[run]
                if limit and tracked.exited and not tracked.exited.outcome.limit:
                    command = printable(tracked.brief.command[:80])
                    self._untold.append(f"the background jobs of `{command}` were ended at limits.{limit}")
                self.last_used = time.monotonic()
                self.runs.pop(run).release("the run was lost")
                if self._is_left:
                    self.leave()
            case protocol.Question(run):
                self._approvals.ask(self, self.runs[run], message)
            case protocol.Withdrawn(run, question):
                self._approvals.withdraw(run, question)


def wind_down(sessions: Sequence[Session]) -> None:
    """Asks the sessions' background jobs to end, and waits a little, so that they can remove their locks."""
    jobs = [(session, run) for session in sessions for run, job in list(session.runs.items()) if job.exited]
    for session, run in jobs:
        session.link.send(protocol.Cancel(run, gently=True))
    deadline = time.monotonic() + _WINDING_DOWN_SECONDS
    while any(run in session.runs for session, run in jobs) and time.monotonic() < deadline:
        time.sleep(0.01)


class Sessions:
    def __init__(self, runtime: str, approvals: Approvals, idle_seconds: float = IDLE_SECONDS) -> None:
        self.wardens = Wardens(runtime)
        self._approvals, self._idle_seconds = approvals, idle_seconds
        self._lock = threading.Lock()
        self._sessions: dict[str, Session] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._end_idle, daemon=True).start()

    def all(self) -> list[Session]:
        return [session for session in list(self._sessions.values()) if not session.ending]

    def project_of(self, name: str) -> Project | None:
        """None unless the session is open. One whose project has moved is ended here."""
        session = self._sessions.get(name)
        if session and not session.ending and session.place.has_moved():
            session.end(session.place.complaint)
        return session.project if session and not session.ending else None

    def open(self, name: str, project: Project, *, for_sandbox: bool = False) -> Session:
        """The session with this name, begun in the project if there is none. No name makes a new one."""
        if name and not _NAME.fullmatch(name):
            raise Refusal("a session's name has at most 128 characters, and no control characters")
        with self._lock:
            session = self._join(name)
        if session:
            return session
        if _SANDBOX_NAME.search(name) and not for_sandbox:
            raise Refusal("the sandbox has ended: it was closed, its root moved, or its daemon stopped")
        # This starts git and waits for a warden, so it must not hold up other sessions' runs.
        new = Session(name or "run-" + secrets.token_hex(4), project, self.wardens, self._approvals)
        try:
            with self._lock:
                # Another caller may have begun it meanwhile, or taken the last place.
                session = self._join(new.name) or new
                self._sessions[new.name] = session
        finally:
            if session is not new:
                new.end("it was not needed")
        return session

    def _join(self, name: str) -> Session | None:
        """The open session of this name, or None if one may be begun. Call it with the lock held."""
        if self._closed.is_set():
            raise Refusal("the daemon is stopping")
        if sum(len(session.runs) for session in self.all()) >= MAX_RUNS:
            raise Refusal(f"{MAX_RUNS} runs have live processes, which is the limit. {_MAKE_ROOM}")
        if self.project_of(name):
            self._sessions[name].last_used = time.monotonic()
            return self._sessions[name]
        self._sessions = {key: s for key, s in self._sessions.items() if s.runs or not s.ending}
        if len(self.all()) >= MAX_SESSIONS:
            # Many agents never say that a conversation is over. Whoever names a session can end it.
            idle = [session for session in self.all() if session.is_agents and not session.runs]
            if not idle:
                raise Refusal(f"{MAX_SESSIONS} sessions are open, which is the limit. {_MAKE_ROOM}")
            min(idle, key=lambda session: session.last_used).end("it was idle, and another needed its place")
        return None

    def end(self, name: str) -> None:
        if not self.project_of(name):
            raise Refusal(f"there is no session named {name!r}. `deedbox session list` shows them")
        session = self._sessions[name]
        wind_down([session])
        session.end("the session was ended")
        session.wait()

    def leave(self, name: str) -> None:
        if session := self._sessions.get(name):
            session.leave()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        sessions = list(self._sessions.values())
        wind_down(sessions)
        for session in sessions:
            session.end("the daemon stopped, which ended the command")
        for session in sessions:
            session.wait()
        self.wardens.close()

    def _end_idle(self) -> None:
        while not self._closed.wait(self._idle_seconds / 100):
            for session in self.all():
                is_in_use = session.runs or session.project.owner
                if not is_in_use and time.monotonic() - session.last_used > self._idle_seconds:
                    session.end("the session was idle for too long")


_MAKE_ROOM = "End a session with: deedbox session end NAME"
