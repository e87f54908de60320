"""What else a profile needs when a whole agent runs inside, and the copies of that agent's settings."""

import json
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from deedboxd.config.layers import agent_home
from deedboxd.config.rule_files import own_folder
from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.policy import dotenv, jsonc
from deedboxd.policy.agent_home import Copier, HomeFile
from deedboxd.policy.context import Context
from deedboxd.policy.indexes import grant_for
from deedboxd.policy.layer import BUILT_IN
from deedboxd.policy.merge import settle
from deedboxd.policy.patterns import for_profile
from deedboxd.policy.profile import Profile, Setting
from deedboxd.policy.stored_login import StoredLogin, tokens_in
from deedboxd.policy.toml import load_toml

# The host's loopback under a name, since the gateway adds a key only on the way to a named host.
_LOOPBACK_NAME = "host.deedbox.internal"
# Claude Code keeps its history in the file that also holds its settings.
MAX_BYTES = 64 << 20


def needed_by_agents(settings: Sequence[Setting], context: Context) -> Iterator[Setting]:
    """The user's files that the agent only reads, and the model server that a variable names."""
    known = settle(settings)
    for agent in (str(setting.value) for setting in known.values() if setting.key == "agents"):
        home, source = agent_home(agent), BUILT_IN + agent
        for name in home.links:
            yield Setting("files.show", for_profile(f"{own_folder(agent, context)}/{name}"), source)
        for variable, credentials in home.servers.items():
            if url := context.env.get(variable):
                way = _way_to(url, variable)
                yield from way
                for name in credentials:
                    usual = known.get(("network.credentials", name))
                    hosts = f"{usual.value if usual else ''} {way[0].value}"
                    yield Setting("network.credentials", hosts.strip(), source, name)


def _way_to(url: str, variable: str) -> list[Setting]:
    """The first setting allows the host and port."""
    grant = grant_for(url, "$" + variable)
    if not grant:
        raise Refusal(f"{variable} must be a URL, such as https://models.example.org")
    if grant.key == "network.allow":
        return [grant]
    parts, site = urlsplit(url), f"{_LOOPBACK_NAME}:{grant.value}"
    address = "127.0.0.1" if parts.hostname == "localhost" else str(parts.hostname)
    return [
        Setting("network.allow", site, grant.source),
        Setting("network.hosts", address, grant.source, _LOOPBACK_NAME),
        Setting("env.set", parts._replace(netloc=site).geturl(), grant.source, variable),
    ]


def with_agents_variables(context: Context, profile: Profile) -> Context:
    """The context with the variables that the agent would find by itself."""
    env = context.env
    for agent in profile.agents:
        home = agent_home(agent.value)
        if home.variables_file:
            content = disk.read(f"{own_folder(agent.value, context)}/{home.variables_file}")
            env = dotenv.values(content or b"") | env
        for name in home.other_names:
            if env.get(name) and not env.get(home.credential):
                env = env | {home.credential: env[name]}
        # Left unset, these would be taken from the project's .env, which a run can write.
        logins = (each.env for each in profile.network.credentials if each.source == BUILT_IN + agent.value)
        env = dict.fromkeys(logins, "") | env
    return replace(context, env=env)


def stored_login(agent: str, context: Context) -> StoredLogin:
    home = agent_home(agent)
    files = tuple(
        (path_outside(agent, name, context), file.tokens) for name, file in home.files.items() if file.tokens
    )
    renewal = home.renewal and replace(home.renewal, file=path_outside(agent, home.renewal.file, context))
    return StoredLogin(home.credential, files, renewal)


def copy_of(agent: str, name: str, context: Context, root: str) -> bytes | None:
    """None if the user has no such file."""
    home, path = agent_home(agent), path_outside(agent, name, context)
    document = _read(path, home.files[name])
    if document is None:
        return None
    renewed = home.renewal.tokens().values() if home.renewal and home.renewal.file == name else ()
    tokens = tokens_in(document, (*home.files[name].tokens, *renewed))
    copy = Copier(root, own_folder(agent, context), home.folder, path, tokens).copy(document)
    if name.endswith(".toml"):
        import tomlkit  # slow to load

        return tomlkit.dumps(copy).encode()
    return json.dumps(copy, indent=2).encode()


def path_outside(agent: str, name: str, context: Context) -> str:
    folder = own_folder(agent, context)
    is_beside = agent_home(agent).files[name].beside and folder == f"{context.home}/.{agent}"
    return f"{context.home if is_beside else folder}/{name}"


def _read(path: str, file: HomeFile) -> dict[str, Any] | None:
    content = disk.read(path, MAX_BYTES)
    if not content or content.isspace():
        return None
    try:
        document = (load_toml if path.endswith(".toml") else jsonc.load)(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"cannot copy {path} for the agent, since it cannot be parsed: {error}") from None
    if not isinstance(document, dict):
        raise Refusal(f"cannot copy {path} for the agent, since it does not hold a JSON object")
    return {key: value for key, value in document.items() if not file.only or key in file.only}
