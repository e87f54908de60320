"""The Rules service: the agents' verdict on a command's text."""

import os

import grpc

from deedbox.api.text import printable
from deedbox.api.v1 import rules_pb2, rules_pb2_grpc
from deedboxd.config.rulebook import load_rules
from deedboxd.host.project_root import find_project
from deedboxd.runs.wire import read_context


class Rules(rules_pb2_grpc.RulesServicer):
    def CheckText(
        self, request: rules_pb2.CheckTextRequest, _: grpc.ServicerContext
    ) -> rules_pb2.CheckTextResponse:
        context = read_context(request.context)
        book = load_rules(find_project(context.cwd, context.home), context)
        found = book.verdict(os.fsdecode(request.text), context.cwd)
        return rules_pb2.CheckTextResponse(
            verdict=found.verdict, rule=printable(found.rule or ""), source=os.fsencode(found.source or "")
        )
