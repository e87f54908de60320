"""Turns a person's word, or a refused deed, into an offer: the exact grants, and what they open.

An offer holds real paths, so what is granted is what was shown. One that would change nothing for a run,
because something stronger still refuses, is refused with that cause.
"""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from deedbox.api.folders import Folders
from deedboxd.config import load
from deedboxd.config.effective import load_effective
from deedboxd.config.grants import as_grant, as_setting, read_grants
from deedboxd.config.logins import needed_by, with_gh_token
from deedboxd.errors import Refusal
from deedboxd.host.repository import run_git
from deedboxd.policy.allow_command import PATH_KEYS, allow_command
from deedboxd.policy.allow_words import host_grant, reading_of
from deedboxd.policy.context import Context, Project
from deedboxd.policy.deeds import ALLOW, Grant, Judgement
from deedboxd.policy.endpoints import WEB_PORTS, parse_endpoint
from deedboxd.policy.merge import describe, merge
from deedboxd.policy.patterns import from_profile
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.risks import RUNS_OUTSIDE, risk_of
from deedboxd.policy.signing import FORMATS
from deedboxd.policy.terms import Policy
from deedboxd.tools.allow import paths
from deedboxd.tools.allow.held_changes import HeldChanges
from deedboxd.tools.allow.offer import Offer

_OPENS = {
    "files.show": "read {}",
    "files.write": "read and write {}",
    "files.devices": "use the device {}",
    "network.sockets": "connect to the socket {}",
    "network.allow": "connect to {}",
    "network.host_ports": "connect to port {} of this machine",
    "network.allow_requests": "send the request {}",
    "network.ask": "ask before connecting to {}",
    "network.logins": "fetch and read from GitHub with the login of {}, but not push or merge",
    "commands.signing": "sign commits and tags with the key {}",
    "env.pass": "see the real value of {}",
    "rules.log_only": "pass the rule {}",
}


class Offers:
    """The offers for one caller in one project."""

    def __init__(self, project: Project, context: Context, folders: Folders) -> None:
        self.project, self.context, self.folders = project, context, folders
        self.held = HeldChanges(folders.state, project)

    def read(self, word: str, key: str = "") -> Setting:
        """The grant that a word names, with no link followed. `key` is that of an option such as --write."""
        if not key and word == "signing":
            return as_setting(Grant("commands.signing", _signing_key(self.project, self.context)))
        if not key and word == "gh":
            return as_setting(Grant("network.logins", word))
        if key == "network.allow":
            return as_setting(host_grant(word, as_address=True))
        if not key:
            is_on_disk = "\0" not in word and os.path.lexists(os.path.join(self.context.cwd, word))
            is_held = self.held.offer(os.path.join(self.context.cwd, word)) is not None
            reading = reading_of(word, is_on_disk or is_held, self.context.env)
            key = {"path": "files.show", "host": "network.allow", "variable": "env.pass"}[reading]
        if key in PATH_KEYS:
            return self.path_setting(key, os.path.normpath(paths.absolute(word, self.context)))
        return as_setting(host_grant(word) if key == "network.allow" else Grant(key, word))

    def for_word(self, word: str, key: str = "") -> Offer:
        setting = self.read(word, key)
        if setting.key == "files.show" and (held := self.held.offer(self.path_of(setting))):
            return held
        if setting.key in PATH_KEYS:
            return self._for_path(paths.absolute(word, self.context), setting.key == "files.write")
        if setting.key == "network.logins":
            self.check_ceiling(list(needed_by([setting], self.context.home)))
            with_gh_token(self.context)  # refuses if there is no login to lend
        return self._checked([setting])

    def for_setting(self, setting: Setting) -> Offer:
        if setting.key in PATH_KEYS:
            return self._for_path(self.path_of(setting), setting.key == "files.write")
        return self._checked([as_setting(as_grant(setting))])

    def path_setting(self, key: str, path: str) -> Setting:
        return as_setting(Grant(key, paths.spell(path, self.project.root, self.context.home)))

    def path_of(self, setting: Setting) -> str:
        return from_profile(str(setting.value), self.project.root, self.context.home).base

    def opens(self, setting: Setting) -> str:
        return _OPENS[setting.key].format(
            self.path_of(setting) if setting.key in PATH_KEYS else setting.value
        )

    def check_ceiling(self, settings: Sequence[Setting]) -> None:
        ceiling = load.read_ceiling(self.project, self.context)
        for setting in settings:
            if not ceiling.permits(setting):
                raise Refusal(
                    f"the administrator's ceiling in {ceiling.path} does not permit {describe(setting)}"
                )

    def profile(self) -> Profile:
        """The profile as it stands, trusted or not."""
        review = load.review_project(self.project, self.context, self.folders)
        return load.assemble(review, self.project, self.context, {})

    def risk(self, setting: Setting) -> str:
        """It is judged without the grants, since one may have lifted the `hide` that marks a key."""
        review = load.review_project(self.project, self.context, self.folders)
        profile = merge([*review.base.settings, *review.own.settings])
        return risk_of(setting, profile, self.project.root, self.context.home)

    def policy(self, added: Sequence[Setting] = ()) -> Policy:
        """The policy with these grants. Naming a profile leaves out whatever would need trust."""
        context = replace(self.context, profile=self.context.profile or "default", vouched=tuple(added))
        return load_effective(context, self.folders, self.project).policy

    def _for_path(self, typed: str, write: bool) -> Offer:
        real, named = os.path.realpath(typed), os.path.normpath(typed)
        if os.path.islink(real):
            raise Refusal(f"{named} leads into a loop of links")
        key = paths.key_for(real, write)
        if key != "files.write" and not os.path.exists(real):
            raise Refusal(f"{real} does not exist. For a path that runs will make, use --write")
        files = self.policy().files
        settings = [self.path_setting(key, real)]
        if key == "files.write" and files.hiding(real):
            settings.append(self.path_setting("files.show", real))
        if named != real and files.hiding(named):
            # Programs look for it under the link's name. A grant shows the link, and never follows it.
            settings.append(self.path_setting("files.show", named))
        offer = self._checked(settings)
        is_seen = settings[0] in read_grants(self.folders, self.project.root)
        is_doubtful = named != real and not is_seen and paths.passes_doubtful_link(typed)
        return replace(offer, link=named) if is_doubtful else offer

    def _checked(self, settings: list[Setting]) -> Offer:
        """The first setting is the grant itself. Any others only make it reachable."""
        self.check_ceiling(settings)
        grant, policy = settings[0], self.policy(settings)
        risk = self.risk(grant)
        still = self._judge(grant, policy)
        if grant.key == "files.write" and self.policy().files.write_entry(self.path_of(grant)).runs_outside:
            risk = RUNS_OUTSIDE
        if still.action == "deny":
            source = f" ({still.source})" if still.source else ""
            cause = f"no grant lets runs {self.opens(grant)}, since this outranks it: {still.rule}{source}"
            raise Refusal(". ".join(filter(None, (cause, still.note, risk))))
        return Offer(settings, self.opens(grant), allow_command(as_grant(grant), self.project.root), risk)

    def _judge(self, grant: Setting, policy: Policy) -> Judgement:
        """What a run would be told when it used the grant."""
        if grant.key in PATH_KEYS:
            return policy.files.judge("write" if grant.key == "files.write" else "read", self.path_of(grant))
        if grant.key == "network.allow":
            endpoint = parse_endpoint(str(grant.value))
            port = (endpoint.ports or WEB_PORTS)[-1]
            if isinstance(endpoint.host, str) and "*" not in endpoint.host:
                return policy.network.judge_host(endpoint.host, port)
            if not isinstance(endpoint.host, str) and endpoint.host.num_addresses == 1:
                return policy.network.judge_host(str(endpoint.host[0]), port)
        for credential in policy.terms.profile.network.credentials:
            if (grant.key, grant.value) == ("env.pass", credential.env):
                return Judgement("deny", "network.credentials", credential.source)
        return ALLOW


def _signing_key(project: Project, context: Context) -> str:
    """The key that git would sign with in the project, as a profile names it."""

    def setting(name: str, default: str = "") -> str:
        printed = run_git(project.root, "config", f"--default={default}", "--get", name, home=context.home)
        return os.fsdecode(printed).strip()

    kind, key = setting("gpg.format", "openpgp"), setting("user.signingkey")
    if kind not in FORMATS:
        raise Refusal(f"git's gpg.format is {kind}, and only {' and '.join(FORMATS)} can be lent")
    if kind == "openpgp":
        key = key or setting("user.email")
    if not key:
        raise Refusal("git has no key to sign with. Outside the sandbox, run: git config user.signingkey KEY")
    if kind == "openpgp" or key.startswith(("key::", "ssh-")):
        return f"{kind}:{key.removeprefix('key::')}"
    path = context.home + key[1:] if key.startswith("~/") else os.path.join(project.root, key)
    return "ssh:" + os.path.realpath(path)
