"""Shows a project's held changes, and gives the host exactly those that were shown."""

import hashlib
import os
from collections.abc import Collection, Sequence

from deedboxd.errors import Refusal
from deedboxd.host.held import Held, HeldChange
from deedboxd.policy.allow_command import allow_command
from deedboxd.policy.context import Project
from deedboxd.policy.deeds import Grant
from deedboxd.policy.patterns import for_profile, within
from deedboxd.policy.safe_diff import safe_diff
from deedboxd.tools.allow.offer import Offer

_WARNING = "A run wrote this. Once applied, it can run outside the sandbox, as you."


class HeldChanges:
    def __init__(self, state: str, project: Project) -> None:
        self._held, self._project = Held(state, project.root), project

    def offer(self, path: str) -> Offer | None:
        """For what is held at the path, or in that folder."""
        changes = self._under(path)
        return self._offer(path, changes) if changes else None

    def offers(self) -> list[Offer]:
        """One for each folder of hooks, and for each other file."""
        folders = self._held.layered_folders()
        groups: dict[str, list[HeldChange]] = {}
        for change in self._held.changes():
            place = next((folder for folder in folders if within(change.path, folder)), change.path)
            groups.setdefault(place, []).append(change)
        return [self._offer(place, changes) for place, changes in groups.items()]

    def apply(self, digests: Collection[str]) -> None:
        """Applies nothing unless each of these changes is still held as it was shown."""
        changes = [change for change in self._held.changes() if _digest(change) in digests]
        if len(changes) != len(digests):
            raise Refusal("what is held has changed since it was shown, so nothing was applied. Look again")
        for change in changes:
            self._held.apply(change)

    def drop(self, path: str) -> Offer | None:
        """Returns what it dropped."""
        changes = self._under(path)
        for change in changes:
            self._held.drop(change)
        return self._offer(path, changes) if changes else None

    def _under(self, path: str) -> list[HeldChange]:
        # Whoever names the project, or a folder above it, asks to read it, and must not get its hooks.
        tops = filter(None, (self._project.root, os.path.dirname(self._project.git_common_dir or "")))
        if any(within(top, path) for top in tops):
            return []
        return [change for change in self._held.changes() if within(change.path, path)]

    def _offer(self, path: str, changes: Sequence[HeldChange]) -> Offer:
        lines = [line for change in changes for line in safe_diff(*change)]
        count = f"{len(changes)} held changes in" if len(changes) > 1 else "the held change to"
        return Offer(
            settings=[],
            opens=f"{count} {path if len(changes) > 1 else changes[0].path} ({len(lines):,} lines of diff)",
            command=allow_command(Grant("files.show", for_profile(path)), self._project.root),
            warning=_WARNING,
            diff="\n".join(lines),
            held=tuple(map(_digest, changes)),
        )


def _digest(change: HeldChange) -> str:
    return hashlib.sha256(ascii(tuple(change)).encode()).hexdigest()
