"""Asks a registry where it keeps its files, which is often on another host.

Only the registry itself is called. The hosts that it points to are noted and never dialled.
"""

import base64
import http.client
import os
import re
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote, urljoin, urlsplit

from deedboxd.config.registries import Registry
from deedboxd.policy.tls_trust import BUNDLE_VARIABLES

TIMEOUT_SECONDS = 4
_MAX_BYTES = 512 << 10
_MAX_REDIRECTS = 3

# For each tool: the pages to try, and how a page names a file. `{}` is a package's name.
_PAGES = {
    "pip": ("{}/", r'(?:href=|"url": ?)["\']([^"\']+?\.(?:whl|tar\.gz|zip))["\'#?]'),
    "npm": ("{}", r'"tarball": ?"([^"]+)"'),
    "cargo": ("config.json", r'"dl": ?"([^"{]+)'),
}
_COMMON_PACKAGE = {"pip": "pip", "npm": "ms"}


def download_urls(
    registries: Sequence[Registry], packages: Mapping[str, Sequence[str]], env: Mapping[str, str]
) -> dict[Registry, list[str] | None]:
    """For each registry that has such a page, what it points to, or None if it did not answer in time."""
    answers: dict[Registry, list[str] | None] = {r: None for r in registries if r.tool in _PAGES}

    def ask(registry: Registry) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException):
            answers[registry] = list(_Client(registry, env).explore(packages.get(registry.tool, ())))

    threads = [threading.Thread(target=ask, args=(registry,), daemon=True) for registry in answers]
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return dict(answers)


def _tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """A company's mirror often has a certificate from an authority that only the caller's variables name."""
    context = ssl.create_default_context()
    for path in {env.get(name, "") for name in BUNDLE_VARIABLES}:
        if os.path.isabs(path) and os.path.isfile(path):
            with suppress(OSError):
                context.load_verify_locations(path)
    return context


class _Client:
    def __init__(self, registry: Registry, env: Mapping[str, str]) -> None:
        parts = urlsplit(registry.url)
        self._tool = registry.tool
        self._host = parts.netloc.rpartition("@")[2]
        self._base = f"{parts.scheme}://{self._host}{parts.path.rstrip('/')}/"
        self._headers = {"User-Agent": "deedbox", "Accept": "application/vnd.npm.install-v1+json, */*"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers["Authorization"] = "Basic " + base64.b64encode(login).decode()
        proxies = {name.lower()[:-6]: value for name, value in env.items() if name.lower().endswith("_proxy")}
        direct = urllib.request.proxy_bypass_environment(self._host, proxies)  # type: ignore[attr-defined]
        # With no handler for errors or redirects, every answer comes back as it is.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.ProxyHandler({} if direct else proxies))
        self._opener.add_handler(urllib.request.HTTPHandler())
        self._opener.add_handler(urllib.request.HTTPSHandler(context=_tls_context(env)))
        self._opener.add_handler(urllib.request.UnknownHandler())

    def explore(self, packages: Sequence[str]) -> Iterator[str]:
        page, link = _PAGES[self._tool]
        names = (*packages[:2], _COMMON_PACKAGE.get(self._tool, ""))
        for path in dict.fromkeys(page.format(quote(name, safe="@")) for name in names):
            url, text = self._fetch(self._base + path, "GET")
            yield url
            if files := [urljoin(url, file.replace("\\/", "/")) for file in re.findall(link, text)]:
                yield from files
                yield self._fetch(files[-1], "HEAD")[0]
                return

    def _fetch(self, url: str, method: str) -> tuple[str, str]:
        """The URL that the request ended at, and the text there if that is still the registry."""
        for _ in range(_MAX_REDIRECTS):
            if urlsplit(url).netloc != self._host:
                break
            request = urllib.request.Request(url, headers=self._headers, method=method)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as response:
                if response.status // 100 != 3:
                    return url, response.read(_MAX_BYTES).decode(errors="replace")
                url = urljoin(url, response.headers.get("Location", ""))
        return url, ""
