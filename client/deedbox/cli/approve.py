"""deedbox approve: answers the deeds that wait under an ask rule."""

import argparse
import json
import os
import select
import shlex
import sys
import termios
import time

from deedbox.api import DeedboxError
from deedbox.api.text import printable
from deedbox.api.v1 import approvals_pb2 as api
from deedbox.api.v1.approvals_pb2_grpc import ApprovalsStub
from deedbox.connection import connect

_LOOK_SECONDS = 0.5
_TYPED = {"o": "once", "once": "once", "y": "once", "yes": "once", "s": "session", "session": "session"}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="deedbox approve",
        description="With no arguments, stay open and ask about each deed that waits for a person. While "
        "neither this nor approvals.notify is there to ask, such a deed is denied at once.",
    )
    parser.add_argument("id", nargs="?", metavar="ID", help="show one waiting deed, and ask about it")
    parser.add_argument(
        "answer", nargs="?", choices=("once", "session", "always", "no"), help="answer without being asked"
    )
    parser.add_argument("--list", action="store_true", help="print what is waiting, and exit")
    parser.add_argument("--json", action="store_true", help="as --list, with a JSON object a line")
    options = parser.parse_args(argv)
    with connect() as channel:
        stub = ApprovalsStub(channel)
        if options.list or options.json:
            waiting = _waiting(stub).values()
            for approval in waiting:
                print(json.dumps(_fields(approval)) if options.json else _describe(approval))
            if not waiting and not options.json:
                print("Nothing waits for an answer.")
        elif options.answer:
            stub.AnswerApproval(api.AnswerApprovalRequest(id=options.id, answer=options.answer))
        elif options.id:
            if not (asked := _waiting(stub).get(options.id)):
                raise DeedboxError(f"nothing waits under {options.id!r}. See: deedbox approve --list")
            _ask(stub, asked)
        else:
            _attend(stub)
    return 0


def _waiting(stub: ApprovalsStub) -> dict[str, api.Approval]:
    return {each.id: each for each in stub.ListApprovals(api.ListApprovalsRequest()).approvals}


def _attend(stub: ApprovalsStub) -> None:
    approvals = stub.WatchApprovals(api.WatchApprovalsRequest())
    approvals.initial_metadata()
    print("Waiting for deeds that need an answer. Ctrl-C leaves.", flush=True)
    for approval in approvals:
        if approval.id in _waiting(stub) and not _ask(stub, approval):
            return


def _ask(stub: ApprovalsStub, approval: api.Approval) -> bool:
    """Sends the answer, and returns False at the end of input. Anything but a clear yes is no."""
    if is_typed := sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # a key that was pressed earlier answers nothing
    always = "[a]lways, " if approval.deed.grant else ""
    choices = _TYPED | ({"a": "always", "always": "always"} if always else {})
    print(
        f"\n{_describe(approval)}\nAllow it [o]nce, for the [s]ession, {always}or [N]o? ", end="", flush=True
    )
    # A question that has gone must not hold up the next.
    while is_typed and not select.select([sys.stdin], [], [], _LOOK_SECONDS)[0]:
        if approval.id not in _waiting(stub):
            print("\nIt no longer waits.", flush=True)
            return True
    typed = sys.stdin.buffer.readline()
    if approval.id in _waiting(stub):
        answer = choices.get(os.fsdecode(typed).strip().lower(), "no")
        stub.AnswerApproval(api.AnswerApprovalRequest(id=approval.id, answer=answer))
        print(f"Answered: {answer}.", flush=True)
    else:
        print("Too late: it no longer waits.", flush=True)
    return bool(typed)


def _action(approval: api.Approval) -> str:
    deed = approval.deed
    if deed.kind == "exec":
        return shlex.join(map(os.fsdecode, deed.argv))
    return f"{deed.kind} {os.fsdecode(deed.target)}"


def _fields(approval: api.Approval) -> dict[str, object]:
    deed = approval.deed
    own = {"id": approval.id, "deadline": approval.deadline, "action": _action(approval)}
    texts = {name: os.fsdecode(getattr(deed, name)) for name in ("command", "target", "source")}
    lists = {name: list(map(os.fsdecode, getattr(deed, name))) for name in ("argv", "chain")}
    plain = {name: getattr(deed, name) for name in ("run", "session", "kind", "rule", "note")}
    return {**own, "project": os.fsdecode(approval.project), **plain, **texts, **lists}


def _describe(approval: api.Approval) -> str:
    deed = approval.deed
    lines = [
        f"{approval.id}  {'exec ' * (deed.kind == 'exec')}{_action(approval)}",
        f"  text     {os.fsdecode(deed.command)}",
        f"  chain    {' > '.join(map(os.fsdecode, deed.chain))}",
        f"  rule     {deed.rule} ({os.fsdecode(deed.source) or 'it is not listed'})",
        f"  project  {os.fsdecode(approval.project)}",
        f"  session  {deed.session}",
        f"  expires  {time.strftime('%H:%M:%S', time.localtime(approval.deadline))}",
    ]
    lines[1:1] = [f"  program  {os.fsdecode(deed.target)}"] if deed.kind == "exec" else []
    lines += [f"  note     {deed.note}"] if deed.note else []
    return "\n".join(map(printable, lines))
