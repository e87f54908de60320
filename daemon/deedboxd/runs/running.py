"""Starts a prepared run, and follows it to its Ended."""

import signal
import threading
from collections.abc import Callable, Generator, Iterator

from msgspec.structs import replace

from deedbox.api import EXIT_FAILED
from deedbox.api.text import printable
from deedbox.api.v1 import runs_pb2
from deedbox.api.v1.runs_pb2 import Ended, RunEvent
from deedboxd.host.diagnosis import explain_failure
from deedboxd.protocol import Exited
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.dry_run import change_lines
from deedboxd.runs.launching import Prepared
from deedboxd.runs.named_absences import named_absences
from deedboxd.runs.notices import denial_lines, limit_line
from deedboxd.runs.relay import Relay
from deedboxd.runs.servers import server_lines
from deedboxd.runs.sessions import Session
from deedboxd.runs.shells import is_shells_start
from deedboxd.runs.streams import Streams
from deedboxd.runs.wire import deed_message
from deedboxd.runs.withheld import failure_line

_UNSTARTED = {126: "cannot be run", 127: "command not found"}


def run(
    daemon: Daemon,
    start: runs_pb2.Start,
    prepared: Prepared,
    requests: Iterator[runs_pb2.RunRequest],
    on_disconnect: Callable[[Callable[[], None]], object],
) -> Generator[RunEvent, None, None]:
    """`on_disconnect` registers what to do if the client goes. Closing the iterator ends the run too."""
    session, tracked = prepared.session, prepared.tracked
    streams = relay = None
    try:
        try:
            streams = Streams(start, session.scratch)
        except OSError as error:
            tracked.release(why := f"cannot open the run's streams: {error.strerror}")
            yield RunEvent(ended=failure(why))
            return
        session.launch(tracked, prepared.launch, streams.theirs)
        streams.close_theirs()
        relay = Relay(tracked, streams, prepared.effective.profile.limits.output)
        on_disconnect(tracked.cancel)
        on_disconnect(relay.stop)
        threading.Thread(target=relay.listen, args=[requests], daemon=True).start()
        yield RunEvent(started=runs_pb2.Started(run=tracked.record.id, session=session.name))
        yield from relay.events()
        if tracked.exited:
            if not start.session:
                session.end("its run ended")
            yield RunEvent(ended=_ended(daemon, prepared, tracked.exited, relay))
    finally:
        tracked.cancel()
        if relay:
            relay.stop()
        tracked.stop_waking()
        if streams:
            streams.close(linger=bool(start.session))
        if not start.session:
            session.end("its run ended")
        daemon.sessions.wardens.prepare()


def failure(error: str) -> Ended:
    lines = [printable(line) for line in error.split("\n")]
    return Ended(status=EXIT_FAILED, error="\n".join(lines), notices=lines)


def _once_a_session(session: Session, line: str) -> list[str]:
    if line in ("", session.told_withheld):
        return []
    session.told_withheld = line
    return [line]


def _ended(daemon: Daemon, prepared: Prepared, exited: Exited, relay: Relay) -> Ended:
    tracked, outcome, error = prepared.tracked, exited.outcome, exited.error
    if not outcome.limit and relay.overflowed:  # it ended by itself before it could be stopped
        outcome = replace(outcome, limit="output", status=128 + signal.SIGKILL)
    findings = list(tracked.findings.values())
    notices = [*tracked.notices, *exited.notices]
    notices += server_lines(prepared.session, daemon.sessions.all(), tracked)
    if error and not tracked.started:
        printed = relay.set_up_output()
        error = f"{error}: {printed}" if printed else error
        error = explain_failure(error) if exited.no_sandbox else error
    elif not tracked.started and outcome.status in _UNSTARTED and not findings:
        notices.append(f"{prepared.launch.argv[0]}: {_UNSTARTED[outcome.status]}")
    if outcome.limit:
        notices.append(limit_line(outcome, prepared.effective.profile.limits))
    # A probe is only worth a line when it may be why the command failed.
    real = any(not deed.probe for deed in findings)
    if outcome.status and not (real or error or outcome.limit):
        absent = named_absences(prepared, relay.tails.values(), findings)
        tracked.add(absent)
        findings += (tracked.log.masked(tracked.record.id, deed) for deed in absent)
    telling = [deed for deed in findings if not deed.probe or deed.kind == "read"]
    telling = [deed for deed in telling if not (prepared.launch.own_shell and is_shells_start(deed))]
    project = prepared.effective.project
    notices += denial_lines(
        telling,
        project.root,
        with_probes=outcome.status != 0 and not real,
        names_root=project.workspace == project.root,
    )
    if 0 < outcome.status < min(_UNSTARTED) and not (error or notices or prepared.warnings):
        notices += _once_a_session(prepared.session, failure_line(prepared.withheld))
    if prepared.launch.throwaway and not error:
        notices += change_lines(exited.changes, prepared.effective.project, findings)
    ended = failure(error) if error else Ended(status=outcome.status)
    ended.notices.extend(map(printable, (*prepared.warnings, *notices)))
    ended.findings.extend(deed_message(tracked.brief, deed) for deed in findings)
    ended.returned_file = exited.returned_file
    ended.limit = outcome.limit or ""
    ended.usage.CopyFrom(
        runs_pb2.Usage(
            seconds=outcome.seconds,
            cpu_seconds=outcome.cpu_seconds,
            peak_memory_bytes=outcome.peak_memory_bytes,
            peak_processes=outcome.peak_processes,
            output_bytes=tracked.output_bytes,
        )
    )
    return ended
