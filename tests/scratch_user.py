"""Loads profiles in this process, for a box's home and project."""

from deedbox.api.folders import Folders
from deedboxd.config.load import load_profile, review_project
from deedboxd.config.trust import record_trust
from deedboxd.host.project_root import find_project
from deedboxd.policy.context import Context
from deedboxd.policy.layer import parse_layer
from deedboxd.policy.merge import merge


def settings(text, source="test"):
    return list(parse_layer(text.encode(), source).settings)


def profile_of(text):
    return merge(settings(text))


def values(entries):
    return [entry.value for entry in entries]


def standing(box, profile=None, cwd=None, env=None):
    context = Context(str(cwd or box.project), str(box.home), box.env | (env or {}), profile)
    (box.root / "deedbox").mkdir(exist_ok=True)
    return find_project(context.cwd, context.home), context, Folders(box.env)


def load(box, profile=None, **where):
    return load_profile(*standing(box, profile, **where))


def trust(box, **where):
    project, context, folders = standing(box, **where)
    record_trust(folders.trust, project, context.home, review_project(project, context, folders).own.digest())
