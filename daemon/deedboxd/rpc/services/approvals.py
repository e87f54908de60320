"""The Approvals service."""

import os
from collections.abc import Iterator

import grpc
from msgspec.structs import replace

from deedbox.api.v1 import approvals_pb2 as api
from deedbox.api.v1 import approvals_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.runs.approvals import Choice, Pending
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import deed_message

_CHOICES: dict[str, Choice] = {"once": "once", "session": "session", "no": "no"}


def _message(pending: Pending) -> api.Approval:
    deed = deed_message(replace(pending.tracked.record, command=pending.command), pending.deed)
    deed.decision = deed.grant = ""
    return api.Approval(
        id=pending.id,
        deed=deed,
        deadline=pending.deadline,
        project=os.fsencode(pending.tracked.record.project),
    )


class Approvals(approvals_pb2_grpc.ApprovalsServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._approvals = daemon.approvals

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
            raise Refusal(f"unknown answer {request.answer!r}: choose once, session or no")
        self._approvals.answer(request.id, _CHOICES[request.answer])
        return api.AnswerApprovalResponse()
