"""What the handlers of a run's calls share."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from deedboxd.host.project_root import ProjectPlace
from deedboxd.policy.deeds import Judgement, Kind
from deedboxd.policy.terms import Policy
from deedboxd.protocol import Launch
from deedboxd.warden.record.lineage import Lineage, Process
from deedboxd.warden.record.recorder import Recorder
from deedboxd.warden.walls.calls.listener import Call, Listener
from deedboxd.warden.walls.calls.made import Made
from deedboxd.warden.walls.calls.masks import Masks
from deedboxd.warden.walls.calls.memory import Memory
from deedboxd.warden.walls.calls.view import View


class CallContext(Struct, frozen=True):
    launch: Launch
    policy: Policy
    place: ProjectPlace
    listener: Listener
    view: View
    recorder: Recorder
    made: Made
    memory: Memory
    lineage: Lineage
    masks: Masks

    def is_git(self, process: Process) -> bool:
        """Whether its last exec, as the tripwire read it, named a git that no run could have written."""
        named = process.path.endswith("/git")
        return named and self.policy.files.write_entry(process.path).level == "read_only"

    def conclude(
        self,
        call: Call,
        process: Process,
        kind: Kind,
        target: str,
        judgement: Judgement,
        code: int,
        before: Callable[[Judgement], object] | None = None,
        **fields: Any,
    ) -> None:
        """Logs the deed, then fails the call with `code`, or runs `before` and lets the call go."""

        def then(settled: Judgement) -> None:
            self.recorder.record(process, kind, target, settled, **fields)
            if settled.action == "deny":
                self.listener.finish(call, code)
                return
            if before:
                before(settled)
            self.listener.proceed(call)

        self.recorder.settle(process, kind, target, judgement, then, call.id)
