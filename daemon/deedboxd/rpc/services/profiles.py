"""The Profiles service: show, check, trust, init, import and learn."""

import json
import os

import grpc

from deedbox.api.text import printable
from deedbox.api.v1 import common_pb2, profiles_pb2, profiles_pb2_grpc
from deedboxd.config import load
from deedboxd.config.extra_folders import digest_of
from deedboxd.config.profile_edits import ProfileEdit, change_profile
from deedboxd.config.rule_files import misnamed_files
from deedboxd.config.rulebook import lint_rules
from deedboxd.config.trust import record_trust
from deedboxd.host.project_root import find_project
from deedboxd.log.reader import Selection
from deedboxd.policy.context import Context, Project
from deedboxd.policy.learning import learn, still_forbidden
from deedboxd.policy.merge import describe, plain_value
from deedboxd.runs.daemon import Daemon
from deedboxd.runs.wire import read_context
from deedboxd.tools.setup.imports import read_imports

_MAX_NOTES = 100


class Profiles(profiles_pb2_grpc.ProfilesServicer):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._folders = daemon.folders

    def ShowProfile(
        self, request: profiles_pb2.ShowProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.ShowProfileResponse:
        project, context = _locate(request.context)
        review = load.review_project(project, context, self._folders)
        waits = not context.profile and load.needs_trust(review, project, context, self._folders)
        return profiles_pb2.ShowProfileResponse(
            project=os.fsencode(project.root),
            settings=(
                profiles_pb2.ProfileSetting(
                    key=setting.key,
                    name=setting.name,
                    value=json.dumps(plain_value(setting)),
                    source=os.fsencode(setting.source),
                )
                for setting in load.assemble(review, project, context, {}).settings
            ),
            untrusted=load.untrusted_message(review) if waits else "",
        )

    def TrustProfile(
        self, request: profiles_pb2.TrustProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.TrustProfileResponse:
        project, context = _locate(request.context)
        review = load.review_project(project, context, self._folders)
        files = dict.fromkeys([*review.own.contents, *(folder.source for folder in review.folders)])
        if files or request.only:
            digest, also = review.own.digest(), [digest_of(folder) for folder in review.folders]
            record_trust(self._folders.trust, project, context.home, digest, also=also, only=request.only)
        return profiles_pb2.TrustProfileResponse(
            files=map(os.fsencode, files),
            widened=(printable(describe(setting)) for setting in (*review.widened, *review.folders)),
        )

    def CheckProfile(
        self, request: profiles_pb2.CheckProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.CheckProfileResponse:
        project, context = _locate(request.context)
        profile = load.load_profile(project, context, self._folders)
        findings = [*misnamed_files(project.root, profile.paths)]
        findings += lint_rules(project, context, [entry.value for entry in profile.rules.log_only])
        return profiles_pb2.CheckProfileResponse(
            files=map(os.fsencode, filter(os.path.exists, profile.paths)),
            problems=(
                profiles_pb2.RuleProblem(
                    source=os.fsencode(finding.source),
                    rule=printable(finding.rule),
                    message=printable(finding.problem),
                    fix="" if finding.is_advice else printable(finding.corrected),
                    advice=printable(finding.corrected) if finding.is_advice else "",
                )
                for finding in findings
            ),
        )

    def InitProfile(
        self, request: profiles_pb2.InitProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.InitProfileResponse:
        from deedboxd.tools.setup.starter import write_starter

        path, text, notes = write_starter(*_locate(request.context), self._folders)
        return profiles_pb2.InitProfileResponse(
            path=os.fsencode(path), text=text, notes=map(printable, notes)
        )

    def ImportProfile(
        self, request: profiles_pb2.ImportProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.ProfileChange:
        project, context = _locate(request.context)
        imports = read_imports(project, context, os.fsdecode(request.path))
        additions = [setting for found in imports for setting in found.settings]
        # The settings may have come with the repository, just as a profile does.
        change = change_profile(project, context, self._folders, additions, write=request.write, vouch=False)
        return _change_message(change, [note for found in imports for note in found.notes])

    def LearnProfile(
        self, request: profiles_pb2.LearnProfileRequest, _: grpc.ServicerContext
    ) -> profiles_pb2.ProfileChange:
        project, context = _locate(request.context)
        profile = load.assemble(load.review_project(project, context, self._folders), project, context, {})
        selection = Selection(
            run=request.run or None,
            session=request.session or None,
            last=request.last,
            project=project.root,
            forbidden=True,
        )
        deeds = (deed for _, deed in self._daemon.log.deeds(selection))
        lesson = learn(deeds, profile, project.root, context.home, self._folders.all())
        change = change_profile(
            project, context, self._folders, lesson.additions, write=request.write, vouch=True
        )
        notes = list(map(still_forbidden, lesson.left))
        return _change_message(change, notes)


def _change_message(change: ProfileEdit, notes: list[str]) -> profiles_pb2.ProfileChange:
    notes = [*(f"The administrator does not permit {describe(s)}" for s in change.past_ceiling), *notes]
    notes = list(dict.fromkeys(notes))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"and {len(notes) - _MAX_NOTES} more"]
    return profiles_pb2.ProfileChange(
        path=os.fsencode(change.path),
        diff="\n".join("\t".join(map(printable, line.split("\t"))) for line in change.diff.split("\n")),
        written=change.written,
        notes=map(printable, notes),
        needs_trust=change.needs_trust,
    )


def _locate(message: common_pb2.Context) -> tuple[Project, Context]:
    context = read_context(message)
    return find_project(context.cwd, context.home), context
