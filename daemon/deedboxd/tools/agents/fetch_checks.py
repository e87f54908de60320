"""Judges an agent's fetch tool. A URL can carry data out, so its host needs what a connection needs.

Where the profile merely does not list the host, the user can still decide: by an allow rule of their own
for that domain, or at the agent's prompt.
"""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config.effective import Effective
from deedboxd.config.rule_files import locate
from deedboxd.host import repository
from deedboxd.policy.agent_rules import Rule
from deedboxd.policy.context import Context
from deedboxd.policy.deeds import ALLOW, Judgement
from deedboxd.policy.endpoints import is_loopback, parse_host
from deedboxd.policy.network import in_domain
from deedboxd.runs.orders import servers_folder


def judge_fetch(
    host: str, port: int, effective: Effective, context: Context, folders: Folders, can_ask: bool
) -> Judgement:
    address = parse_host(host)
    if not address or not is_loopback(address):
        judgement = effective.network.judge_host(host, port)
    elif os.path.exists(f"{servers_folder(folders, effective)}/{port}"):
        judgement = ALLOW
    else:
        # The tool connects from the host, so this is not the session's loopback.
        judgement = replace(effective.network.judge_host_port(port), note=None)
    is_unlisted = judgement.grant and not judgement.source
    if not is_unlisted:
        return judgement
    for rule in _users_allow_rules(effective, context):
        if rule.host and in_domain(rule.host, host):
            return Judgement("allow", rule.text, rule.source)
    return replace(judgement, action="ask") if can_ask and judgement.action == "deny" else judgement


def _users_allow_rules(effective: Effective, context: Context) -> Iterator[Rule]:
    """A project's settings can come with a clone, so their rules are not the user's."""
    projects = (place.path for place in locate(effective.project, context) if place.scope == "project")
    cloned = {path for path in projects if not _is_local_settings(path)}
    return (r for r in effective.rulebook.all_rules if r.action == "allow" and r.source not in cloned)


def _is_local_settings(path: str) -> bool:
    """Whether it is the file in which Claude Code saves "don't ask again", and git says it is untracked."""
    folder, name = os.path.split(path)
    is_plain = name == "settings.local.json" and os.path.realpath(path) == path
    return is_plain and repository.git_output(folder, "ls-files", "--", name) == b""
