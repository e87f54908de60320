"""The Approvals service."""

import os
from collections.abc import Iterator

import grpc
from msgspec.structs import replace

from deedbox.api.v1 import approvals_pb2 as api
from deedbox.api.v1 import approvals_pb2_grpc
from deedboxd.config.grants import as_setting, change_grants
from deedboxd.errors import Refusal
from deedboxd.policy.deeds import Grant
from deedboxd.runs.approvals import Choice, Pending
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import deed_message

_CHOICES: dict[str, Choice] = {"once": "once", "session": "session", "always": "session", "no": "no"}


def _lasting_grant(pending: Pending) -> Grant | None:
    """What `always` grants. Only an unlisted host has that answer: an ask rule would go on asking."""
    return pending.deed.grant if pending.deed.rule == "network.allow" else None


def _message(pending: Pending) -> api.Approval:
    deed = deed_message(replace(pending.tracked.record, command=pending.command), pending.deed)
    deed.decision = ""
    deed.grant = deed.grant if _lasting_grant(pending) else ""
    return api.Approval(
        id=pending.id,
        deed=deed,
        deadline=pending.deadline,
        project=os.fsencode(pending.tracked.record.project),
    )


class Approvals(approvals_pb2_grpc.ApprovalsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._approvals, self._folders = daemon.approvals, daemon.folders

    def WatchApprovals(
        self, request: api.WatchApprovalsRequest, context: grpc.ServicerContext
    ) -> Iterator[api.Approval]:
        with self._approvals.watching() as inbox:
            if context.add_callback(lambda: inbox.put(None)):
                context.send_initial_metadata(())
                while pending := inbox.get():
                    yield _message(pending)

    def ListApprovals(
        self, request: api.ListApprovalsRequest, context: grpc.ServicerContext
    ) -> api.ListApprovalsResponse:
        return api.ListApprovalsResponse(approvals=map(_message, self._approvals.pending()))

    def AnswerApproval(
        self, request: api.AnswerApprovalRequest, context: grpc.ServicerContext
    ) -> api.AnswerApprovalResponse:
        if request.answer not in _CHOICES:
            raise Refusal(f"unknown answer {request.answer!r}: choose once, session, always or no")
        for pending in self._approvals.pending():
            if (request.answer, request.id) == ("always", pending.id):
                if not (grant := _lasting_grant(pending)):
                    raise Refusal(f"{pending.deed.rule} would go on asking. Answer once, session or no")
                change_grants(self._folders, pending.tracked.record.project, add=[as_setting(grant)])
        self._approvals.answer(request.id, _CHOICES[request.answer])
        return api.AnswerApprovalResponse()
