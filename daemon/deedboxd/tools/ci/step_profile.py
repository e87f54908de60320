"""Chooses a step's profile: `ci`, the base branch's in place of the checkout's, and the step's own grants."""

import glob
import os
from collections.abc import Container, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config import load
from deedboxd.config.layers import Reader, built_in_names
from deedboxd.config.rule_files import locate
from deedboxd.config.runner_secrets import SOURCE
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.project_root import PROFILE_NAME
from deedboxd.policy.context import Context
from deedboxd.policy.keys import KEYS
from deedboxd.policy.layer import StepGrants, grants_for
from deedboxd.policy.merge import describe
from deedboxd.policy.patterns import within
from deedboxd.policy.profile import Setting
from deedboxd.policy.secret_values import is_secret
from deedboxd.tools.ci.base import CommitReader
from deedboxd.tools.ci.job_step import JobStep
from deedboxd.tools.ci.jobs import Job
from deedboxd.tools.ci.known_actions import built_in_grants

# GitHub gives this token to JavaScript actions alone, and act to every step.
_STORE_TOKEN = "ACTIONS_RUNTIME_TOKEN"


class StepProfile(Struct, frozen=True):
    # The caller's context, with the settings that a step adds.
    context: Context
    grants: StepGrants
    # Whether the profile lists the programs of any step.
    has_baseline: bool


class _CheckoutReader(Reader):
    """Reads only the checkout's own files, and those that the base's profile extends too."""

    def __init__(self, home: str, top: str, known: Container[str]) -> None:
        super().__init__(home)
        self._top, self._known = top, known

    def add_file(self, path: str, trail: tuple[str, ...] = ()) -> bool:
        if os.path.realpath(path) not in self._known:
            _require_in_checkout(path, self._top)
        return super().add_file(path, trail)


def step_profile(
    context: Context, job: Job, names: Sequence[str], covered: JobStep | None, agent_rules: bool
) -> StepProfile:
    """`names` are what the step goes by in a profile's [steps]."""
    ci = Reader(context.home)
    ci.add_named("ci", "/")
    settings, tables, chosen = list(ci.settings), list[StepGrants](), context.profile
    named = _in_checkout(context, job.project.root if covered else job.commit.top if job.commit else "")
    if job.commit:
        own = CommitReader(context.home, job.commit)
        own.add_file(path := f"{job.project.root}/{PROFILE_NAME}")
        _CheckoutReader(context.home, job.commit.top, own.contents).add_file(path)
        for rules in locate(job.project, context) if agent_rules else ():
            if rules.scope == "project" and within(rules.path, job.commit.top):
                _require_in_checkout(rules.path, job.commit.top)
        settings += (setting for setting in own.settings if not chosen or KEYS[setting.key].narrows)
        tables += [] if chosen else own.steps
        if named:
            given = CommitReader(context.home, job.commit)
            if not given.add_file(named):
                raise Refusal(f"-p {chosen}: the base commit has no file {job.commit.label(named)}")
            settings, tables, chosen = settings + given.settings, given.steps, None
    elif covered and named:
        chosen = None  # a step could have written it
    if chosen:
        outside = Reader(context.home)
        outside.add_named(chosen, context.cwd)
        tables += outside.steps
    if job.commit or covered:
        # With a profile named, only the narrowing of the checkout's own applies.
        chosen = chosen or "default"

    has_baseline = any(table.programs for table in tables)
    permits = load.read_ceiling(job.project, context).permits
    if covered and covered.stage:
        known = (table for table in built_in_grants(context.env) if table.name == covered.action)
        tables = [*(replace(each, settings=tuple(filter(permits, each.settings))) for each in known), *tables]
    grants = grants_for(names, tables)
    settings += grants.settings
    if covered:
        settings += filter(permits, passing(given_secrets(context.env, covered), SOURCE))
    context = replace(context, profile=chosen, vouched=tuple(settings))
    return StepProfile(context, grants, has_baseline)


def given_secrets(env: Mapping[str, str], step: JobStep) -> list[str]:
    """The secrets that the workflow gave to this step, without those of the runner's own process."""
    withheld = {*step.inherited, *([] if step.stage else [_STORE_TOKEN])}
    return [name for name, value in env.items() if name not in withheld and is_secret(name, value)]


def passing(names: Sequence[str], source: str) -> list[Setting]:
    return [Setting("env.pass", glob.escape(name), source) for name in names]


def _require_in_checkout(path: str, top: str) -> None:
    """A pull request could name a secret as a profile or a rule file, and an error would then quote it."""
    real = os.path.realpath(path)
    if not disk.is_projects_own(real, top):
        raise Refusal(
            f"the checkout's profile or rules lead to {real}, which is none of its own files. "
            "Keep them in the checkout, or extend that file from the base branch's profile"
        )


def _in_checkout(context: Context, top: str) -> str | None:
    """Where -p's path enters the checkout. Links within it are the pull request's, and not followed."""
    name = context.profile
    if not top or not name or name in built_in_names():
        return None
    path = os.path.normpath(
        os.path.join(context.cwd, context.home + name[1:] if name.startswith("~/") else name)
    )
    for folder in reversed(list(disk.upwards(path))):
        real = os.path.realpath(folder)
        if within(real, top):
            return os.path.normpath(os.path.join(real, os.path.relpath(path, folder)))
    return None


def ignored_widening(context: Context, job: Job, folders: Folders) -> Iterator[str]:
    """A note of what the checkout's profile adds to the base's."""
    widened = load.review_project(job.project, context, folders).widened if job.commit else []
    if job.commit and widened:
        more = f" and {len(widened) - 1} more" if len(widened) > 1 else ""
        yield (
            f"the profile comes from the base commit {job.commit.name[:12]}, "
            f"so this waits until it is merged: {describe(widened[0])}{more}"
        )


def profile_text(job: Job, caller: Context) -> str:
    """The text of the profile that the job's steps began from."""
    named = _in_checkout(caller, job.commit.top if job.commit else job.project.root)
    if caller.profile and not named:
        return ""
    path = named or f"{job.project.root}/{PROFILE_NAME}"
    return (job.commit.read(path) or b"").decode("utf-8-sig") if job.commit else disk.peek(path)
