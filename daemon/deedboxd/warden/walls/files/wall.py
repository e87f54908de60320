"""Answers every call of one run that would change a file.

It reads the call once, takes the lock that all wardens share, and has an `Attempt` judge and make the
change. What concerns a git folder goes through `GitRoutes`, and git's own work on a guarded file through
`Checkouts`. It guarantees that each call is answered, and that any error on the way fails the call, unmade.
"""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable
from functools import partial

from deedboxd.errors import Refusal
from deedboxd.host.contents import ChangeLock, Content
from deedboxd.host.held import Held
from deedboxd.policy import git
from deedboxd.policy.file_entries import OWN
from deedboxd.policy.held_notices import held_lines
from deedboxd.policy.judgement import ALLOW, Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.walls.calls.call_context import Scene
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.files import as_caller
from deedboxd.warden.walls.files.attempt import Again, Attempt, Denied, Manner, Parts, Unlocked
from deedboxd.warden.walls.files.change import Journal
from deedboxd.warden.walls.files.checkouts import Checkouts, Wish
from deedboxd.warden.walls.files.drafts import Drafts
from deedboxd.warden.walls.files.git_files import GitFiles, Refused
from deedboxd.warden.walls.files.git_routes import GitRoutes
from deedboxd.warden.walls.files.host_files import HostFiles
from deedboxd.warden.walls.files.lazy_mounts import LazyMounts
from deedboxd.warden.walls.files.locks import Locks
from deedboxd.warden.walls.files.mount_table import MountTable
from deedboxd.warden.walls.files.requests import Create, Delete, Link, Open, Rename, Request, read_request
from deedboxd.warden.walls.files.tool_work import ToolWork

MAX_WAITING_CALLS = 256
_PAUSE_SECONDS = 0.005


class FileWall:
    def __init__(self, scene: Scene, journal: Journal, tools: ToolWork) -> None:
        self._scene, self._listener = scene, scene.listener
        os.makedirs(scene.launch.state, exist_ok=True)
        mounts, host = MountTable(scene.launch, scene.view), HostFiles(journal)
        lazy = LazyMounts(scene.launch.plan.late, mounts, scene.view)
        self._parts = Parts(scene, journal, mounts, lazy, tools, Locks(scene))
        self._held = Held(scene.launch.state, scene.policy.files.project.root)
        self.drafts = Drafts(scene.listener)
        self.git = GitFiles(scene, mounts, host, self._held)
        self.checkouts = Checkouts(scene, mounts, host, self._held)
        self._routes = GitRoutes(scene, mounts, host, self.git, self.checkouts, self.drafts)
        self._threads: list[threading.Thread] = []

    def handle(self, call: Call) -> None:
        request = read_request(call, self._scene.memory)
        self._try(call, request, Manner(alone=isinstance(request, Rename | Link)))

    def deliver_drafts(self) -> None:
        if self.drafts.open:
            self.guarded(None, self.drafts.deliver_finished)

    def finish(self, is_empty: Callable[[], bool]) -> list[str]:
        """Settles what is under way when the command ends. Returns lines that say what the run left held."""
        self.deliver_drafts()
        self.guarded(None, self.checkouts.settle_removals)
        self.guarded(None, self._parts.locks.settle, is_empty)
        history = self.checkouts.history
        if history and history.is_at_work and is_empty():
            self.guarded(None, history.end)
        if not (self.git.has_held or self.checkouts.has_held):
            return []
        try:
            paths = [change.path for change in self._held.changes()]
        except (OSError, Refusal) as error:
            return [f"cannot list what is held: {error}"]
        return held_lines(paths, self._held.layered_folders(), self._scene.policy.files)

    def close(self) -> None:
        """Call it once the run has no process left."""
        for thread in self._threads:
            thread.join()
        self.git.has_held = self.checkouts.has_held = False
        self.finish(lambda: True)
        self.drafts.close()

    def guarded(self, call: Call | None, work: Callable[..., object], *args: object) -> None:
        """Runs work that answers the call. If the work fails, so does the call."""
        try:
            work(*args)
        except (OSError, Refusal) as error:
            if isinstance(error, Refusal) or not call:
                process = self._scene.lineage.of(call.pid if call else 0)
                judgement = Judgement("deny", "a guard could not do its work", OWN, note=str(error))
                self._scene.recorder.record(process, "syscall", call.name if call else "close", judgement)
            if call:
                self._listener.finish(call, getattr(error, "errno", None) or errno.EACCES)

    def _later(self, call: Call, work: Callable[..., object], *args: object) -> None:
        """The same on another thread, so that the run's other calls go on."""
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if len(self._threads) >= MAX_WAITING_CALLS:
            self._listener.finish(call, errno.EAGAIN)
            return
        thread = threading.Thread(target=self.guarded, args=[call, work, *args], daemon=True)
        thread.start()
        self._threads.append(thread)

    def _try(self, call: Call, request: Request, manner: Manner) -> None:
        while True:
            try:
                with (
                    ChangeLock(self._scene.launch.state, manner.alone),
                    self._scene.view.lookup(call.pid) as lookup,
                ):
                    self._perform(Attempt(self._parts, call, lookup, manner), request)
            except Again as again:
                if again.patient and not manner.patient:
                    self._later(call, self._try, call, request, manner._replace(patient=True))
                    return
                if again.patient:
                    time.sleep(_PAUSE_SECONDS)
                if again.first:
                    again.first()
                manner = manner._replace(alone=manner.alone or again.alone)
                continue
            except Unlocked as unlocked:
                unlocked.work()
            except Denied as denied:
                self._deny_or_ask(call, request, manner, denied)
            return

    def _perform(self, attempt: Attempt, request: Request) -> None:
        places: list[Place] = []
        try:
            places = self._as_git_believes(attempt, request, attempt.find(request))
            if any(not place.unlinked and self.git.concerns(place.path) for place in places):
                self._routes.perform(attempt, request, places)
            else:
                attempt.perform(request, places)
        except Refused as refused:
            raise Denied("write", places[-1].path, refused.judgement) from None
        except Denied as denied:
            if len(places) != 1 or not self._for_checkout(attempt, request, places[0], denied.judgement):
                raise
        except OSError as error:
            if error.errno != errno.ENOTEMPTY or not self.checkouts.keeps_folder(places[0].path):
                raise
        attempt.answer()

    def _deny_or_ask(self, call: Call, request: Request, manner: Manner, denied: Denied) -> None:
        scene, process = self._scene, self._scene.lineage.of(call.pid)
        if denied.judgement.action == "ask":

            def go_on(answer: Judgement) -> None:
                answers = (*manner.answers, (denied.path, answer))
                self._later(call, self._try, call, request, manner._replace(patient=True, answers=answers))

            scene.recorder.settle(process, denied.kind, denied.path, denied.judgement, go_on, call.id)
        else:
            scene.recorder.record(process, denied.kind, denied.path, denied.judgement, destination=denied.to)
            unreadable = scene.policy.files.is_unreadable(denied.path)
            self._listener.finish(call, errno.EACCES if unreadable else errno.EROFS)

    # Git's own work on a guarded file of the work tree

    def _as_git_believes(self, attempt: Attempt, request: Request, places: list[Place]) -> list[Place]:
        """A file that git was told it had removed is absent when git makes it again."""
        checkouts = self.checkouts
        if not (checkouts.removals or checkouts.held_removals) or not places:
            return places
        place, is_git = places[-1], self._scene.is_git(attempt.process)
        remakes = isinstance(request, Open) or (isinstance(request, Create) and request.kind == stat.S_IFLNK)
        if remakes and is_git and (place.path in checkouts.removals or place.path in checkouts.held_removals):
            return [place._replace(found=None)]
        # Git has done with the work tree when it puts the new index in place.
        scope = "/" if isinstance(request, Rename) and place.name == "index" else place.path
        if any(within(path, scope) for path in list(checkouts.removals)):
            raise Again(first=partial(checkouts.settle_removals, scope))
        return places

    def _for_checkout(self, attempt: Attempt, request: Request, place: Place, refusal: Judgement) -> bool:
        """Takes over a refused change if it is a step of a checkout. False leaves it refused."""
        checkouts, call = self.checkouts, attempt.call
        if isinstance(request, Delete) and checkouts.is_runs_own(place.path, refusal):
            attempt.perform(request, [place], ALLOW)
            return True
        if not checkouts.serves(attempt.process, place.path, refusal):
            return False
        wish = Wish(attempt.process, place.path, refusal)
        match request:
            case Open(flags=flags, mode=mode) if flags & os.O_EXCL and not flags & os.O_RDWR:
                mode = stat.S_IFREG | mode & ~as_caller.umask_of(call.pid)

                def deliver(data: bytes, waiting: Call | None) -> None:
                    checkouts.write(wish, Content(mode, data), waiting, self._later)

                checkouts.removals.pop(place.path, None)
                attempt.hand_out(self.drafts, flags, b"", deliver, ends_at_fstat=True)
            case Create(kind=stat.S_IFLNK, text=text):
                checkouts.removals.pop(place.path, None)
                link = Content(stat.S_IFLNK | 0o777, os.fsencode(text))
                raise Unlocked(partial(checkouts.write, wish, link, call, self._later))
            case Create(kind=stat.S_IFDIR) if not git.names_a_file(place.path):
                attempt.perform(request, [place], ALLOW)  # an empty folder starts nothing
            case Delete(is_folder=True):
                if not checkouts.keeps_folder(place.path):
                    attempt.perform(request, [place], ALLOW)
            case Delete():

                def remove() -> None:
                    checkouts.remove(wish)
                    self._listener.finish(call, 0)

                raise Unlocked(remove)
            case _:
                return False
        return True
