"""The Approvals service."""

import os
from collections.abc import Iterator
from typing import cast, get_args

import grpc
from msgspec.structs import replace

from deedbox.api.v1 import approvals_pb2 as api
from deedbox.api.v1 import approvals_pb2_grpc
from deedboxd.config.grants import change_grants
from deedboxd.errors import Refusal
from deedboxd.runs.approvals import Choice, Pending
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import deed_message


def _message(pending: Pending) -> api.Approval:
    asked = pending.asked
    deed = deed_message(replace(asked.tracked.record, command=asked.command), asked.deed)
    deed.decision = ""
    deed.grant = deed.grant if asked.lasting else ""
    return api.Approval(
        id=pending.id,
        deed=deed,
        deadline=pending.deadline,
        project=os.fsencode(asked.tracked.record.project),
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
        if request.answer not in get_args(Choice):
            raise Refusal(f"unknown answer {request.answer!r}: choose once, session, always or no")
        if request.answer == "always":
            asked = self._approvals.find(request.id).asked
            if not asked.lasting:
                raise Refusal(f"{asked.deed.rule} would go on asking. Answer once, session or no")
            change_grants(self._folders, asked.tracked.record.project, add=asked.lasting)
        self._approvals.answer(request.id, cast(Choice, request.answer))
        return api.AnswerApprovalResponse()
