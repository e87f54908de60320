"""deedbox doctor: check this machine with a real launch, and name the fix for what fails."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from deedbox.api import RUN_VARIABLE, VERSION, DeedboxError
from deedbox.api.folders import own_path
from deedbox.api.text import printable
from deedbox.api.v1 import doctor_pb2, doctor_pb2_grpc
from deedbox.api.v1.doctor_pb2 import Examination
from deedbox.connection import caller_context, connect
from deedbox.fast import autostart
from deedbox.sdk import Client

_NFTABLES = "the gateway needs nftables with NAT: sudo modprobe -a nf_tables nft_chain_nat nft_redir"


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(
        prog="deedbox doctor",
        description="Check the kernel, bubblewrap and the agents' wiring, and make a real launch.",
        epilog="The exit status is 1 when a check fails.",
    ).parse_args(argv)
    if RUN_VARIABLE in os.environ:
        raise DeedboxError("this is inside the sandbox. Run deedbox doctor in a terminal of your own")
    healthy = True
    for found in _examinations():
        healthy &= found.ok
        print(f"{'ok' if found.ok else 'FAIL':<5} {found.name}: {found.detail}")
        if found.fix:
            print(f"      fix: {found.fix}")
    return 0 if healthy else 1


def _examinations() -> Iterator[Examination]:
    try:
        with connect() as channel:
            request = doctor_pb2.ExamineRequest(context=caller_context())
            examinations = doctor_pb2_grpc.DoctorStub(channel).Examine(request).examinations
    except DeedboxError as error:
        yield Examination(name="daemon", detail=printable(str(error)))
        yield from _without_daemon()
        return
    yield Examination(name="daemon", ok=True, detail=f"version {VERSION} answers")
    yield from examinations
    yield (launch := _launch("launch", "touch file", "a command ran in the sandbox"))
    if launch.ok:
        # A connection to the session's own resolver sets up the gateway, and goes no further.
        yield _launch("gateway", ": </dev/tcp/127.0.0.1/53", "a session's gateway starts", _NFTABLES)


def _without_daemon() -> Iterator[Examination]:
    result = subprocess.run(
        [sys.executable, "-P", "-m", "deedboxd.host.diagnosis"],
        capture_output=True,
        env=autostart.python_environment() | {"PATH": own_path()},
    )
    if result.returncode:
        yield Examination(
            name="installation", detail="the daemon's code does not load", fix="reinstall Deedbox"
        )
        return
    for name, detail, fix in json.loads(result.stdout):
        yield Examination(name=name, ok=not fix, detail=printable(detail), fix=fix)


def _launch(name: str, command: str, detail: str, fix: str = "") -> Examination:
    """In an empty project, so that this tests the machine and not a project's profile."""
    try:
        with tempfile.TemporaryDirectory(prefix="deedbox-doctor-") as project, Client() as client:
            result = client.run(f"{command} && echo doctor", cwd=project, profile="default", timeout=60)
    except DeedboxError as error:
        return Examination(name=name, detail=printable(str(error)))
    if result.stdout == b"doctor\n":
        return Examination(name=name, ok=True, detail=detail)
    output = " ".join([*result.stderr.decode(errors="replace").split(), *result.notices])
    return Examination(name=name, detail=printable(f"status {result.status}: {output}"), fix=fix)
