"""What a runner's variables say about the job. It does no I/O."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from deedboxd.policy.patterns import within
from deedboxd.policy.stored_login import found_at

# The jobs of a matrix differ only in the last two.
_GITHUB_JOB = (
    *("GITHUB_REPOSITORY", "GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB"),
    *("RUNNER_NAME", "RUNNER_TRACKING_ID"),
)
_GITLAB_JOB = ("CI_SERVER_URL", "CI_JOB_ID")
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "BASH_ENV", "PYTHONPATH")


class Base(Struct, frozen=True):
    """Where the trusted profile is: a commit if the runner names one, else the tip of a branch."""

    branch: str = ""
    commit: str = ""


def job_session(env: Mapping[str, str]) -> str:
    """Empty outside a job."""
    for system, key, names in (
        ("github", "GITHUB_RUN_ID", _GITHUB_JOB),
        ("gitlab", "CI_JOB_ID", _GITLAB_JOB),
    ):
        if env.get(key):
            digest = hashlib.sha256(os.fsencode("\0".join(env.get(name, "") for name in names))).hexdigest()
            return f"{system}-{re.sub(r'[^0-9A-Za-z]', '', env[key])[:32]}-{digest[:12]}"
    return ""


def covered_session(folder: str) -> str:
    """The session of a job that the action covers. The action's folder is new for each job."""
    run = re.sub(r"[^0-9A-Za-z]", "", os.path.basename(folder))
    return f"github-{run[-6:]}-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"


def runner_slot(env: Mapping[str, str]) -> str:
    """Names what runs one job at a time, so that a new job there means that the last is over."""
    if env.get("CI_RUNNER_ID") and env.get("CI_CONCURRENT_ID"):
        return f"{env.get('CI_SERVER_URL')} {env['CI_RUNNER_ID']} {env['CI_CONCURRENT_ID']}"
    # Runners on one machine often share a name. GitHub's own, known by its tracking id, has its own folder.
    return env.get("RUNNER_TEMP", "") if env.get("RUNNER_TRACKING_ID") else ""


def base_of(env: Mapping[str, str], event: object) -> Base | None:
    """`event` is GitHub's payload. Only a protected or default branch vouches for its own profile."""
    if branch := _text(event, "pull_request", "base", "ref") or env.get("GITHUB_BASE_REF"):
        return Base(branch, _text(event, "pull_request", "base", "sha"))
    if commit := _text(event, "merge_group", "base_sha"):
        return Base(_text(event, "merge_group", "base_ref").removeprefix("refs/heads/"), commit)
    if default := _text(event, "repository", "default_branch"):
        own = env.get("GITHUB_REF") == "refs/heads/" + default or env.get("GITHUB_REF_PROTECTED") == "true"
        return Base(default, env.get("GITHUB_SHA", "") if own else "")
    if env.get("GITHUB_EVENT_NAME") == "schedule":  # which runs on the default branch
        return Base(env.get("GITHUB_REF_NAME", ""), env.get("GITHUB_SHA", ""))
    for name in ("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "CI_EXTERNAL_PULL_REQUEST_TARGET_BRANCH_NAME"):
        if env.get(name):
            return Base(env[name])
    if default := env.get("CI_DEFAULT_BRANCH", ""):
        own = env.get("CI_COMMIT_BRANCH") == default or env.get("CI_COMMIT_REF_PROTECTED") == "true"
        return Base(default, env.get("CI_COMMIT_SHA", "") if own else "")
    return None


def search_paths_into(root: str, env: Mapping[str, str]) -> Iterator[str]:
    """A warning for each variable that has programs outside the sandbox load code from the project."""
    for name in filter(env.get, _SEARCH_PATHS):
        for entry in env[name].split(":"):
            if within(os.path.normpath(os.path.join(root, entry)), root):
                yield (
                    f"the job's {name} holds {entry or '.'}, so what a step writes there may later run "
                    "outside the sandbox. Set it inside the step instead"
                )
                break


def _text(document: object, *keys: str) -> str:
    value = found_at(document, keys)
    return value if isinstance(value, str) else ""
