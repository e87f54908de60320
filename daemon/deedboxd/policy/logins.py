"""Reads the registry logins in tools' settings, and decides which requests the gateway adds one to.

A run never holds such a login. It is added to downloads from that registry, and to nothing else, so it can
neither publish nor manage the account.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace

from deedboxd.errors import Refusal
from deedboxd.policy.endpoints import parse_host
from deedboxd.policy.profile import Login
from deedboxd.policy.requests import read_request
from deedboxd.policy.toml import table_in, toml_or_nothing
from deedboxd.policy.tool_settings import parse_xml

# A URL that may lack its scheme, and the value of the Authorization header for it.
Found = Iterator[tuple[str, str]]

# Registries keep their files beside the index, and not always below it.
_PACKAGE_FILE = re.compile(r"\.(whl|whl\.metadata|tgz|crate)$|/crates/[^/]+/[^/]+/download$")
_URL = re.compile(r"""https?://[^\s"'<>,]++""")
_INDEX_FOLDERS = ("simple", "+simple", "index")
# The routes with which npm, cargo and the usual repository managers show or change an account.
_ACCOUNT = re.compile(
    r"/-/(npm/v1/(tokens|user|hooks)|user|whoami|org|team)|/api/(v1/me|security)\b|/service/rest/"
)


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()


def in_url(url: str) -> Found:
    login = re.match(r"https?://([^/]*)@", url)
    if login:
        user, _, password = login[1].partition(":")
        yield url, basic(unquote(user), unquote(password))


def npmrc(text: str) -> Found:
    places: dict[str, dict[str, str]] = {}
    for place, key, value in re.findall(r"^[ \t]*+(//[^\s=]*):(\w++)[ \t]*+=(.*)", text, re.M):
        places.setdefault(place, {})[key] = value.strip().strip("\"'")
    for place, keys in places.items():
        if keys.get("_authToken"):
            yield place, "Bearer " + keys["_authToken"]
        elif keys.get("_auth"):
            yield place, "Basic " + keys["_auth"]
        elif keys.get("username") and keys.get("_password"):
            yield place, basic(keys["username"], _from_base64(keys["_password"]))


def yarnrc(text: str, default: str = "") -> Found:
    """A login belongs to the npmRegistryServer beside it, or else to the URL that heads its section."""
    sections = [{"npmRegistryServer": default}]
    open_sections = [(-1, sections[0])]
    for indent, key, value in re.findall(r"^( *+)[\"']?([^\s\"'#]+?)[\"']?:(?: (.*))?\r?$", text, re.M):
        while open_sections[-1][0] >= len(indent):
            open_sections.pop()
        if value.strip():
            open_sections[-1][1][key] = value.strip().strip("\"'")
        else:
            sections.append({"npmRegistryServer": key})
            open_sections.append((len(indent), sections[-1]))
    for section in sections:
        url, ident = section.get("npmRegistryServer", ""), section.get("npmAuthIdent", "")
        if section.get("npmAuthToken"):
            yield url, "Bearer " + section["npmAuthToken"]
        elif ident:
            yield url, basic(*ident.split(":", 1)) if ":" in ident else "Basic " + ident


def bunfig(text: str) -> Found:
    install = table_in(toml_or_nothing(text), "install")
    for registry in (install.get("registry"), *table_in(install, "scopes").values()):
        if isinstance(registry, dict) and registry.get("token"):
            yield str(registry.get("url")), f"Bearer {registry['token']}"
        elif isinstance(registry, dict) and registry.get("password"):
            yield str(registry.get("url")), basic(str(registry.get("username")), str(registry["password"]))


def cargo(config: str, credentials: str) -> Iterator[tuple[str, str, str]]:
    """Each comes with the registry's name."""
    registries, secrets = (table_in(toml_or_nothing(text), "registries") for text in (config, credentials))
    for name in registries:
        registry = table_in(registries, name) | table_in(secrets, name)
        if registry.get("token"):
            yield str(registry.get("index")).removeprefix("sparse+"), str(registry["token"]), name


def maven(text: str) -> Found:
    root = parse_xml(text)
    if root is None:
        return
    servers = {server.findtext("id"): server for server in root.iter("server")}
    for place in (each for tag in ("mirror", "repository", "pluginRepository") for each in root.iter(tag)):
        server = servers.get(place.findtext("id"))
        password = server.findtext("password", "").strip() if server is not None else ""
        # One in braces is encrypted with Maven's master password.
        if server is not None and password and not password.startswith("{"):
            yield place.findtext("url", "").strip(), basic(server.findtext("username", "").strip(), password)


def uv_store(text: str) -> Found:
    """What `uv auth login` saves."""
    credentials = toml_or_nothing(text).get("credential")
    for each in credentials if isinstance(credentials, list) else ():
        if isinstance(each, dict) and each.get("token"):
            yield str(each.get("service")), f"Bearer {each['token']}"
        elif isinstance(each, dict) and each.get("password"):
            yield str(each.get("service")), basic(str(each.get("username", "")), str(each["password"]))


def poetry(config: str, auth: str) -> Found:
    """Only the user's settings can say where a name leads, since a run can write the project's."""
    places, known = table_in(toml_or_nothing(config), "repositories"), toml_or_nothing(auth)
    for name in places:
        login = table_in(table_in(known, "http-basic"), name)
        if login.get("password"):
            yield (
                str(table_in(places, name).get("url")),
                basic(str(login.get("username")), str(login["password"])),
            )


def netrc(text: str) -> Found:
    machines: list[dict[str, str]] = [{}]
    words = iter(re.findall(r'"[^"\n]*"|\S+', re.sub(r"(?m)^[ \t]*+#.*", "", text)))
    for word in words:
        if word in ("machine", "default"):
            machines.append({})
        if word in ("machine", "login", "password"):
            machines[-1][word] = next(words, "").strip('"')
    for machine in machines:
        if "machine" in machine and "password" in machine:
            yield "//" + machine["machine"], basic(machine.get("login", ""), machine["password"])


def in_masked_file(real: str, shown: str, hosts: Sequence[str], yarn_default: str) -> Iterator[Login]:
    """The logins in a project's own settings. `hosts` are those that runs may reach, each with its port.

    A run could have written any other file, so this one alone says where a login goes, and no variable in it
    is filled in.
    """

    def found(text: str) -> list[tuple[str, str]]:
        in_urls = (pair for url in _URL.findall(text) for pair in in_url(url))
        return [*in_urls, *npmrc(text), *yarnrc(text, yarn_default), *bunfig(text), *netrc(text)]

    for (url, header), (_, placeholder) in zip(found(real), found(shown), strict=False):
        registries = [url]
        if url.startswith("//"):
            registries = ["https:" + url, "http:" + url, *(f"https://{host}" for host in hosts)]
        for registry in registries if header != placeholder else ():
            if login := login_for(registry, [(url, header)]):
                yield replace(login, placeholder=placeholder)


def in_git_config(settings: Iterable[tuple[str, str]]) -> Iterator[Login]:
    """The logins in the URLs of a repository's remotes, and in the headers that it sets for a URL."""
    for key, value in settings:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        found = [*in_url(subsection if section == "url" else value)]
        if (section, name) == ("http", "extraheader") and value.lower().startswith("authorization:"):
            found = [(subsection, value.partition(":")[2])]
        yield from filter(None, (login_for(url, found) for url, _ in found))


def login_for(registry: str, found: Iterable[tuple[str, str]]) -> Login | None:
    """The first of those found that is meant for the registry."""
    wanted = _place(registry)
    if not wanted:
        return None
    host, port, path = wanted
    is_tls = registry.startswith("https:")
    for url, header in found:
        place = _place(url)
        if (
            not place
            or place[0] != host
            or not (header.isascii() and header.isprintable() and header.strip())
        ):
            continue
        if place[1] in (port, None) and path[: len(place[2])] == place[2]:
            folder = path[:-1] if path and path[-1] in _INDEX_FOLDERS else path
            return Login(host, port or (443 if is_tls else 80), folder, header.strip())
    return None


def login_for_request(logins: Sequence[Login], method: str, target: str) -> Login | None:
    """The first of a host's logins that the request is a download for."""
    is_fetch = method == "POST" and target.endswith("/git-upload-pack") and "?" not in target
    if not logins or not (method in ("GET", "HEAD") or is_fetch):
        return None
    try:
        request = read_request(method, target)
    except Refusal:
        return None
    path = "/" + "/".join(request.loose)
    if _ACCOUNT.search(path.lower()) or "git-receive-pack" in target:
        return None
    for login in logins:
        if request.literal[: len(login.folder)] == request.loose[: len(login.folder)] == login.folder:
            return login
    return logins[0] if _PACKAGE_FILE.search(path) else None


def _place(url: str) -> tuple[str, int | None, tuple[str, ...]] | None:
    try:
        parts = urlsplit(url)
        host = parse_host(parts.hostname or "")
        path = tuple(unquote(name) for name in parts.path.split("/") if name)
        return (str(host), parts.port, path) if host else None
    except ValueError:
        return None


def _from_base64(text: str) -> str:
    try:
        return base64.b64decode(text).decode()
    except ValueError:
        return text
