"""Answers every call of one run that would change a file.

It reads the call once, takes the lock that all wardens share, and has an `Attempt` judge and make the
change. What concerns a git folder goes through `GitRoutes`, and git's own work on a guarded file through
`CheckoutRoutes`. `own_tmp` takes the simplest changes in /tmp first. It guarantees that each call is
answered, unless the project has moved, and that any error fails the call, unmade.
"""

import errno
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.host.contents import ChangeLock
from deedboxd.host.held import Held
from deedboxd.policy.deeds import Judgement
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.held_notices import held_lines
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Lookup, Place
from deedboxd.warden.walls.files.attempt import Again, Attempt, Denied, FinishOutsideLock, Manner, Parts
from deedboxd.warden.walls.files.change import Journal, LockWatch, ToolWork
from deedboxd.warden.walls.files.changing import perform
from deedboxd.warden.walls.files.checkout_routes import CheckoutRoutes
from deedboxd.warden.walls.files.checkouts import Checkouts
from deedboxd.warden.walls.files.drafts import Drafts
from deedboxd.warden.walls.files.finding import find
from deedboxd.warden.walls.files.git_files import GitFiles, Refused
from deedboxd.warden.walls.files.git_routes import GitRoutes
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.lazy_mounts import LazyMounts
from deedboxd.warden.walls.files.masked_copies import MaskedCopies
from deedboxd.warden.walls.files.mount_table import MountTable
from deedboxd.warden.walls.files.own_tmp import change_own_tmp
from deedboxd.warden.walls.files.requests import Link, Rename, Request, read_request

MAX_WAITING_CALLS = 256
_PAUSE_SECONDS = 0.005
_MOVING = (Rename, Link)


class FileWall:
    def __init__(self, context: CallContext, journal: Journal, tools: ToolWork, locks: LockWatch) -> None:
        self._context, self._listener = context, context.listener
        if not os.path.isdir(context.launch.state):  # as in a throwaway view
            os.makedirs(context.launch.state, exist_ok=True)
        mounts, host = MountTable(context.launch, context.view), HostFiles(journal)
        lazy = LazyMounts(context.launch.plan.late, mounts, context.view)
        self._parts = Parts(context, journal, mounts, lazy, tools, locks)
        self._held = Held(context.launch.state, context.policy.files.project.root)
        self.drafts = Drafts(context.listener)
        self.git = GitFiles(context, mounts, host, self._held)
        self.checkouts = Checkouts(context, mounts, host, self._held)
        self._routes = GitRoutes(context, mounts, host, self.git, self.checkouts, self.drafts)
        self._checkout_routes = CheckoutRoutes(context, self.checkouts, self.drafts, self._later)
        self.copies = MaskedCopies(context, mounts, host)
        self._threads: list[threading.Thread] = []
        # For the run's own thread. Any other opens its own.
        self._lock = ChangeLock(context.launch.state)

    def handle(self, call: Call) -> None:
        request = read_request(call, self._context.memory)
        self._try(call, request, Manner(exclusive=isinstance(request, _MOVING)), self._lock)

    def deliver_drafts(self) -> None:
        self.fail_on_error(None, self.drafts.deliver_finished)

    def finish(self, is_empty: Callable[[], bool]) -> list[str]:
        """Settles what is under way when the command ends. Returns lines that say what the run left held."""
        self.deliver_drafts()
        self.fail_on_error(None, self.checkouts.settle_removals)
        self.fail_on_error(None, self._parts.locks.settle, is_empty)
        history = self.checkouts.history
        if history and history.is_at_work and is_empty():
            self.fail_on_error(None, history.end)
        if not (self.git.has_held or self.checkouts.has_held):
            return []
        try:
            paths = [change.path for change in self._held.changes()]
        except (OSError, Refusal) as error:
            return [f"cannot list what is held: {error}"]
        return held_lines(paths, self._held.layered_folders(), self._context.policy.files)

    def close(self) -> None:
        """Call it once the run has no process left."""
        for thread in self._threads:
            thread.join()
        self.git.has_held = self.checkouts.has_held = False
        self.finish(lambda: True)
        self.drafts.close()
        self._lock.close()
        self.copies.close()

    def fail_on_error(self, call: Call | None, work: Callable[..., object], *args: object) -> None:
        """Runs work that answers the call. If the work fails, so does the call."""
        try:
            work(*args)
        except (OSError, Refusal) as error:
            self.fail(call, error)

    def fail(self, call: Call | None, error: OSError | Refusal) -> None:
        """A cause that no errno tells the caller is logged."""
        if isinstance(error, Refusal) or not call:
            process = self._context.lineage.of(call.pid if call else 0)
            judgement = Judgement("deny", "a guard could not do its work", OWN, note=str(error))
            self._context.recorder.record(process, "syscall", call.name if call else "close", judgement)
        if call:
            self._listener.finish(call, getattr(error, "errno", None) or errno.EACCES)

    def _later(self, call: Call, work: Callable[..., object], *args: object) -> None:
        """The same on another thread, so that the run's other calls go on."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_WAITING_CALLS:
            self._listener.finish(call, errno.EAGAIN)
            return
        thread = threading.Thread(target=self.fail_on_error, args=[call, work, *args], daemon=True)
        thread.start()
        self._threads.append(thread)

    def _try_later(self, call: Call, request: Request, manner: Manner) -> None:
        def work() -> None:
            with closing(ChangeLock(self._context.launch.state)) as lock:
                self._try(call, request, replace(manner, on_own_thread=True), lock)

        self._later(call, work)

    def _try(self, call: Call, request: Request, manner: Manner, lock: ChangeLock) -> None:
        while True:
            try:
                lock.take(manner.exclusive)
                try:
                    if change_own_tmp(self._parts, call, request):
                        return
                    if not manner.on_own_thread:
                        self._context.place.require_unmoved()
                    with Lookup(self._context.view, call.pid) as lookup:
                        self._perform(Attempt(self._parts, call, lookup, manner), request)
                finally:
                    lock.release()
            except Again as again:
                if again.on_own_thread and not manner.on_own_thread:
                    self._try_later(call, request, manner)
                    return
                if again.on_own_thread:
                    time.sleep(_PAUSE_SECONDS)
                if again.first:
                    again.first()
                manner = replace(manner, exclusive=manner.exclusive or again.exclusive)
                continue
            except FinishOutsideLock as rest:
                rest.work()
            except Denied as denied:
                self._deny_or_ask(call, request, manner, denied)
            return

    def _perform(self, attempt: Attempt, request: Request) -> None:
        places: list[Place] = []
        try:
            places = self._checkout_routes.as_git_believes(attempt, request, find(attempt, request))
            for place in places:
                if not place.unlinked and self.git.concerns(place.path):
                    self._routes.route(attempt, request, places)
                    break
            else:
                perform(attempt, request, places)
        except Refused as refused:
            raise Denied("write", places[-1].path, refused.judgement) from None
        except Denied as denied:
            self.copies.give_way(attempt, request, places, denied.judgement)
            if len(places) != 1 or not self._checkout_routes.take_over(
                attempt, request, places[0], denied.judgement
            ):
                raise
        except OSError as error:
            # Git is told that it removed a folder in which only held removals are left.
            if error.errno != errno.ENOTEMPTY or not self.checkouts.keeps_folder(places[0].path):
                raise
        attempt.answer()

    def _deny_or_ask(self, call: Call, request: Request, manner: Manner, denied: Denied) -> None:
        context, process = self._context, self._context.lineage.of(call.pid)
        if denied.judgement.action == "ask":

            def go_on(answer: Judgement) -> None:
                answers = (*manner.answers, (denied.path, answer))
                self._try_later(call, request, replace(manner, answers=answers))

            context.recorder.settle(process, denied.kind, denied.path, denied.judgement, go_on, call.id)
        else:
            context.recorder.record(
                process, denied.kind, denied.path, denied.judgement, destination=denied.to
            )
            unreadable = context.policy.files.is_unreadable(denied.path)
            self._listener.finish(call, errno.EACCES if unreadable else errno.EROFS)
