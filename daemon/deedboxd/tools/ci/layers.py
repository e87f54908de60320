"""Chooses a step's profile: `ci`, and the base branch's in place of the checkout's."""

import os
from collections.abc import Container, Iterable, Iterator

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
from deedboxd.policy.merge import describe
from deedboxd.policy.patterns import escape, within
from deedboxd.policy.profile import Setting
from deedboxd.tools.ci.base import CommitReader
from deedboxd.tools.ci.jobs import Job


class _CheckoutReader(Reader):
    """Reads only the checkout's own files, and those that the base's profile extends too."""

    def __init__(self, home: str, top: str, known: Container[str]) -> None:
        super().__init__(home)
        self._top, self._known = top, known

    def add_file(self, path: str, trail: tuple[str, ...] = ()) -> bool:
        if os.path.realpath(path) not in self._known:
            _require_in_checkout(path, self._top)
        return super().add_file(path, trail)


def _require_in_checkout(path: str, top: str) -> None:
    """A pull request could name a secret as a profile or a rule file, and an error would then quote it."""
    real = os.path.realpath(path)
    if not within(real, top) or "/.git/" in real[len(top) :]:
        raise Refusal(
            f"the checkout's profile or rules lead to {real}, which is none of its own files. "
            "Keep them in the checkout, or extend that file from the base branch's profile"
        )


def step_context(context: Context, job: Job, scripts: Iterable[str]) -> Context:
    """The caller's context, with the settings that a step adds."""
    ci = Reader(context.home)
    ci.add_named("ci", "/")
    settings = [*ci.settings, *(Setting("files.show", escape(path), SOURCE) for path in scripts)]
    chosen = context.profile
    if job.commit:
        own = CommitReader(context.home, job.commit)
        own.add_file(path := f"{job.project.root}/{PROFILE_NAME}")
        _CheckoutReader(context.home, job.commit.top, own.contents).add_file(path)
        for rules in locate(job.project, context):
            if rules.scope == "project" and within(rules.path, job.commit.top):
                _require_in_checkout(rules.path, job.commit.top)
        settings += (setting for setting in own.settings if not chosen or KEYS[setting.key].narrows)
        if chosen and chosen not in built_in_names() and (named := _in_checkout(context, job.commit.top)):
            given = CommitReader(context.home, job.commit)
            if not given.add_file(named):
                raise Refusal(f"-p {chosen}: the base commit has no file {job.commit.label(named)}")
            settings, chosen = settings + given.settings, None
        # With a profile named, only the narrowing of the checkout's own applies.
        chosen = chosen or "default"
    # The step writes its summary to a stand-in, so the real file stays out of its reach.
    env = {name: value for name, value in context.env.items() if name != "GITHUB_STEP_SUMMARY"}
    return replace(context, env=env, profile=chosen, vouched=tuple(settings))


def _in_checkout(context: Context, top: str) -> str | None:
    """Where -p's path enters the checkout. Links within it are the pull request's, and not followed."""
    name = context.profile or ""
    path = os.path.normpath(
        os.path.join(context.cwd, context.home + name[1:] if name.startswith("~/") else name)
    )
    for folder in reversed(list(disk.upwards(path))):
        if within(real := os.path.realpath(folder), top):
            return os.path.normpath(os.path.join(real, os.path.relpath(path, folder)))
    return None


def ignored_widening(context: Context, job: Job, folders: Folders) -> Iterator[str]:
    if job.commit and (widened := load.review_project(job.project, context, folders).widened):
        more = f" and {len(widened) - 1} more" if len(widened) > 1 else ""
        yield (
            f"the profile comes from the base commit {job.commit.name[:12]}, "
            f"so this waits until it is merged: {describe(widened[0])}{more}"
        )


def profile_text(job: Job) -> str:
    """The profile that the job began from."""
    path = f"{job.project.root}/{PROFILE_NAME}"
    if job.commit:
        return (job.commit.read(path) or b"").decode("utf-8-sig")
    return disk.peek(path)
