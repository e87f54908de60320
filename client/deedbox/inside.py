"""Asks the daemon about this session from inside the sandbox, where its own socket is out of reach."""

import os
import socket

from deedbox.api import INQUIRY_SOCKET, RUN_VARIABLE, DeedboxError
from deedbox.api.v1.inquiries_pb2 import Inquiry, InquiryReply


def is_in_agents_shell() -> bool:
    return RUN_VARIABLE in os.environ and os.path.exists(INQUIRY_SOCKET)


def ask(inquiry: Inquiry) -> InquiryReply:
    with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile("rb") as answer:
        daemon.connect(INQUIRY_SOCKET)
        daemon.sendall(inquiry.SerializeToString())
        daemon.shutdown(socket.SHUT_WR)
        reply = InquiryReply.FromString(answer.read())
    if reply.error or not reply.whole:
        raise DeedboxError(reply.error or "the daemon stopped before it had answered")
    return reply
