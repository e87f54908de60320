"""Tells the steps of a checkout among the calls that the policy has refused, and hands them to `Checkouts`.

Git replaces a file by removing it and making it again, and must be told that both worked. This module keeps
up that appearance. It gives the host nothing but empty folders, and removes only what the session made.
"""

import os
import stat
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from deedboxd.host.contents import Content
from deedboxd.policy import git
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.patterns import within
from deedboxd.warden.walls.calls.call_context import CallContext
from deedboxd.warden.walls.calls.listener import Call
from deedboxd.warden.walls.calls.lookup import Place
from deedboxd.warden.walls.files import as_caller
from deedboxd.warden.walls.files.attempt import Again, Attempt, FinishOutsideLock
from deedboxd.warden.walls.files.changing import perform
from deedboxd.warden.walls.files.checkouts import Checkouts, Wish
from deedboxd.warden.walls.files.drafts import Drafts
from deedboxd.warden.walls.files.requests import Create, Delete, Open, Rename, Request


class CheckoutRoutes:
    def __init__(
        self, context: CallContext, checkouts: Checkouts, drafts: Drafts, later: Callable[..., None]
    ) -> None:
        """`later` runs work for a call on another thread."""
        self._context, self._checkouts, self._drafts, self._later = context, checkouts, drafts, later

    def as_git_believes(self, attempt: Attempt, request: Request, places: list[Place]) -> list[Place]:
        """A file that git was told it had removed is absent when git makes it again."""
        checkouts = self._checkouts
        if not (checkouts.removals or checkouts.held_removals) or not places:
            return places
        place, is_git = places[-1], self._context.is_git(attempt.process)
        remakes = isinstance(request, Open) or (isinstance(request, Create) and request.kind == stat.S_IFLNK)
        if remakes and is_git and (place.path in checkouts.removals or place.path in checkouts.held_removals):
            return [replace(place, found=None, mode=0)]
        # Git has done with the work tree when it puts the new index in place.
        scope = "/" if isinstance(request, Rename) and place.name == "index" else place.path
        if any(within(path, scope) for path in list(checkouts.removals)):
            raise Again(first=partial(checkouts.settle_removals, scope))
        return places

    def take_over(self, attempt: Attempt, request: Request, place: Place, refusal: Judgement) -> bool:
        """Takes over a refused change if it is a step of a checkout. False leaves it refused."""
        checkouts, call = self._checkouts, attempt.call
        if isinstance(request, Delete) and checkouts.is_runs_own(place.path, refusal):
            perform(attempt, request, [place], ALLOW)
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
                attempt.hand_out(self._drafts, flags, b"", deliver, ends_at_fstat=True)
            case Create(kind=stat.S_IFLNK, text=text):
                checkouts.removals.pop(place.path, None)
                link = Content(stat.S_IFLNK | 0o777, os.fsencode(text))
                raise FinishOutsideLock(partial(checkouts.write, wish, link, call, self._later))
            case Create(kind=stat.S_IFDIR) if not git.names_a_file(place.path):
                perform(attempt, request, [place], ALLOW)  # an empty folder starts nothing
            case Delete(is_folder=True):
                if not checkouts.keeps_folder(place.path):
                    perform(attempt, request, [place], ALLOW)
            case Delete():

                def remove() -> None:
                    checkouts.remove(wish)
                    self._context.listener.finish(call, 0)

                raise FinishOutsideLock(remove)
            case _:
                return False
        return True
