"""The Changes service."""

import os
from collections.abc import Iterable, Iterator

import grpc

from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, undo_pb2, undo_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.policy.context import Context
from deedboxd.policy.undo.effects import counted, listed
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.undo import undoing
from deedboxd.runs.undo.diffing import Diff
from deedboxd.runs.undo.history import Past
from deedboxd.runs.wire import read_context

_MAX_PATHS = 10_000
_PART_BYTES = 1 << 20


class Changes(undo_pb2_grpc.ChangesServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._folders, self._records = daemon, daemon.folders, daemon.records

    def ListChanges(
        self, request: undo_pb2.ListChangesRequest, context: grpc.ServicerContext
    ) -> Iterator[undo_pb2.ChangedRun]:
        history = self._records.history(
            undoing.locate(self._records, self._caller(request.context, context))[0]
        )
        for past in history.all:
            if past.summary.counts:
                undo = history.undone_by.get(past.run)
                yield self._run_message(past, undo.run if undo else "")

    def Diff(
        self, request: undo_pb2.DiffRequest, context: grpc.ServicerContext
    ) -> Iterator[undo_pb2.DiffResponse]:
        caller, session = self._caller(request.context, context), _session_of(request)
        folder, run = undoing.locate(self._records, caller, request.run, session)
        history = self._records.history(folder)
        if run:
            chosen = [history.named(run)]
        elif session is not None:
            chosen = history.choose_session(session or history.last().header.session)
        elif any(past.summary.counts for past in history.standing()):
            chosen = [history.last()]
        else:
            yield undo_pb2.DiffResponse(notes=["no run has changes in this project that are not undone"])
            return
        files = undoing.policy_of(chosen, caller, self._folders)
        diff = Diff(history, chosen, files, everything=request.all, with_binary=not request.omit_binary)
        waiting = bytearray()
        for patch in diff.patches():
            waiting += patch
            while len(waiting) > _PART_BYTES:
                yield undo_pb2.DiffResponse(patch=bytes(waiting[:_PART_BYTES]))
                del waiting[:_PART_BYTES]
        yield undo_pb2.DiffResponse(patch=bytes(waiting), notes=map(printable, diff.notes()))

    def Undo(self, request: undo_pb2.UndoRequest, context: grpc.ServicerContext) -> undo_pb2.UndoResponse:
        wish = undoing.Wish(request.run, _session_of(request), request.dry_run, request.force)
        undone = undoing.undo(self._records, self._folders, self._caller(request.context, context), wish)
        return undo_pb2.UndoResponse(
            undo=undone.run,
            runs=[self._run_message(past, undone.run, with_paths=False) for past in undone.pasts],
            counts=counted(undone.effects),
            paths=_path_messages(listed(undone.effects, undone.project, _MAX_PATHS), undone.project),
            displaced=[_short(path, undone.project) for path in undone.displaced[:_MAX_PATHS]],
            lost=[_short(path, undone.project) for path in undone.lost[:_MAX_PATHS]],
            lost_count=len(undone.lost),
            ended=undone.ended,
        )

    def ForgetChanges(
        self, request: undo_pb2.ForgetChangesRequest, context: grpc.ServicerContext
    ) -> undo_pb2.ForgetChangesResponse:
        runs, size = self._records.forget(
            undoing.locate(self._records, self._caller(request.context, context))[0]
        )
        return undo_pb2.ForgetChangesResponse(runs=runs, bytes=size)

    def _caller(self, context: common_pb2.Context, call: grpc.ServicerContext) -> Context:
        return read_context(context)

    def _run_message(self, past: Past, undone_by: str, with_paths: bool = True) -> undo_pb2.ChangedRun:
        header, summary, live = past.header, past.summary, self._records.live.get(past.run)
        if undone_by:
            state = "undone"
        elif live:
            state = "background" if live.exited else "running"
        else:
            state = "interrupted" if summary.interrupted else "done"
        return undo_pb2.ChangedRun(
            run=header.run,
            session=header.session,
            command=os.fsencode(header.command),
            time=summary.first / 1e9,
            kind=header.kind,
            state=state,
            undone_by=undone_by,
            counts=summary.counts,
            paths=_path_messages(summary.paths if with_paths else (), header.project),
        )


def _session_of(request: undo_pb2.DiffRequest | undo_pb2.UndoRequest) -> str | None:
    if request.run and request.HasField("session"):
        raise Refusal("give a run or a session, not both")
    return request.session if request.HasField("session") else None


def _short(path: str, project: str) -> bytes:
    return os.fsencode(path.removeprefix(project + "/"))


def _path_messages(paths: Iterable[tuple[str, str, str]], project: str) -> list[undo_pb2.PathChange]:
    return [
        undo_pb2.PathChange(kind=kind, path=_short(path, project), moved_to=_short(moved_to, project))
        for kind, path, moved_to in paths
    ]
