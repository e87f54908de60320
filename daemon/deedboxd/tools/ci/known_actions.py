"""What well-known actions need, so that they work with no profile.

An action that runs code of the workflow's choosing, such as actions/github-script, is not among them.
"""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from deedboxd.config.runner_secrets import SOURCE
from deedboxd.policy.indexes import grant_for
from deedboxd.policy.layer import StepGrants
from deedboxd.policy.profile import Setting

CHECKOUT = "actions/checkout"

_FORGE = ("GITHUB_SERVER_URL", "GITHUB_API_URL")
_STORES = ("ACTIONS_RUNTIME_URL", "ACTIONS_CACHE_URL", "ACTIONS_RESULTS_URL")
# GitHub's stores hand out signed links to these.
_STORE_HOSTS = ("*.actions.githubusercontent.com", "*.blob.core.windows.net")
_DOWNLOAD_HOSTS = ("github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com")
_INSTALLS = ("path *", "variable *", "cache *", "home *")
_SETUP_HOSTS = {
    "actions/setup-node": ("nodejs.org",),
    "actions/setup-python": ("downloads.python.org",),
    "actions/setup-go": ("go.dev", "dl.google.com"),
    "astral-sh/setup-uv": ("releases.astral.sh",),
    "github/codeql-action": (),
}
# Which of these an action runs depends on what is in the caches, so one trial does not see them all.
_PROGRAMS = ("node", "sh", "git*", "tar", "gzip", "xz", "unzip", "zstd", "zstdmt", "unzstd")


def built_in_grants(env: Mapping[str, str]) -> Iterator[StepGrants]:
    """`env` names the forge and the runner's stores. No step can set those variables for another."""
    forge, stores = _reach(env, _FORGE), (*_reach(env, _STORES), *_allow(_STORE_HOSTS))
    downloads = _allow(_DOWNLOAD_HOSTS)
    known = StepGrants(programs=_PROGRAMS)
    installer = replace(known, expected=_INSTALLS)
    checkout = replace(known, checkout_token=True, expected=("workflow *", "git *"))
    yield replace(checkout, name=CHECKOUT, settings=(*forge, *downloads))
    yield replace(known, name="actions/upload-artifact", settings=stores)
    yield replace(known, name="actions/download-artifact", settings=(*stores, *forge))
    yield replace(installer, name="actions/cache", settings=stores)
    for name, hosts in _SETUP_HOSTS.items():
        yield replace(installer, name=name, settings=(*stores, *forge, *downloads, *_allow(hosts)))


def _reach(env: Mapping[str, str], variables: tuple[str, ...]) -> tuple[Setting, ...]:
    return tuple(filter(None, (grant_for(env.get(name, ""), SOURCE) for name in variables)))


def _allow(hosts: tuple[str, ...]) -> tuple[Setting, ...]:
    return tuple(Setting("network.allow", host, SOURCE) for host in hosts)
