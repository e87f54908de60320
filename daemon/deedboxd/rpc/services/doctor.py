"""The Doctor service."""

import grpc

from deedbox.api.text import printable
from deedbox.api.v1 import doctor_pb2, doctor_pb2_grpc
from deedboxd.errors import Refusal
from deedboxd.host import cgroups
from deedboxd.host.diagnosis import diagnose, gather_facts
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import read_context
from deedboxd.tools.agents.install_check import check_wiring


class Doctor(doctor_pb2_grpc.DoctorServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon

    def Examine(
        self, request: doctor_pb2.ExamineRequest, context: grpc.ServicerContext
    ) -> doctor_pb2.ExamineResponse:
        response = doctor_pb2.ExamineResponse()
        for name, detail, fix in diagnose(gather_facts()):
            response.examinations.add(name=name, ok=not fix, detail=printable(detail), fix=fix)
        response.examinations.add(
            name="limits", ok=True, detail=cgroups.describe(self._daemon.sessions.wardens.cgroup)
        )
        try:
            wiring = check_wiring(read_context(request.context), self._daemon.folders)
        except (Refusal, OSError) as error:
            wiring = [("agents", False, str(error))]
        for agent, ok, detail in wiring:
            response.examinations.add(name=agent, ok=ok, detail=printable(detail))
        return response
