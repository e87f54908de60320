"""daemon.toml: the settings of the daemon as a whole. To add a table, add a field to Settings."""

import ipaddress
import os
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from deedboxd.errors import Refusal
from deedboxd.host import disk
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.toml import load_toml

VERSION = 1


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    """A table of daemon.toml. A key that it does not know is an error."""


class LogSettings(Table, frozen=True):
    max_megabytes: Annotated[int, Meta(ge=1)] = 512
    keep_days: Annotated[int, Meta(ge=1, le=100_000)] = 90


class UndoSettings(Table, frozen=True):
    enabled: bool = True
    max_megabytes: Annotated[int, Meta(ge=1, le=1 << 40)] = 4096
    keep_days: Annotated[int, Meta(ge=1, le=100_000)] = 7


class OtlpSettings(Table, frozen=True):
    endpoint: Annotated[str, Meta(pattern=r"^https?://[^/\s]+\S*$")]
    headers: dict[str, str] = {}
    # The authority that signed the receiver's certificate, when the system does not know it.
    ca_file: str | None = None


Text = Annotated[str, Meta(pattern=r"^[^\x00]+\Z")]


class RemoteProfile(Table, frozen=True):
    """A project and a profile that remote callers may run under."""

    project: Text
    # Patterns for the common names of the certificates that may use it.
    clients: tuple[str, ...]
    profile: Text = "strict"
    # Patterns for the variables that a caller may give its command.
    env: tuple[str, ...] = ()


class RemoteSettings(Table, frozen=True):
    listen: str
    cert_file: Text
    key_file: Text
    client_ca_file: Text
    profiles: dict[str, RemoteProfile]

    def __post_init__(self) -> None:
        self.address()

    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        try:
            ip = (
                ipaddress.IPv6Address(host[1:-1])
                if host[:1] + host[-1:] == "[]"
                else ipaddress.IPv4Address(host)
            )
            if port.isascii() and port.isdecimal() and int(port) < 1 << 16:
                return str(ip), int(port)
        except ValueError:
            pass
        raise ValueError('`listen` must be an IP address and a port, such as "0.0.0.0:7443" or "[::1]:7443"')


class Settings(Table, frozen=True):
    version: int = VERSION
    log: LogSettings = LogSettings()
    undo: UndoSettings = UndoSettings()
    otlp: OtlpSettings | None = None
    remote: RemoteSettings | None = None


def parse_settings(content: bytes, path: str) -> Settings:
    try:
        document = load_toml(content.decode("utf-8-sig"))
        version = document.get("version", VERSION)
        if version != VERSION:
            newer = isinstance(version, int) and version > VERSION
            fix = "upgrade Deedbox" if newer else f"write version = {VERSION}"
            raise Refusal(f"{path} has version {version!r}, and this Deedbox reads version {VERSION}: {fix}")
        return msgspec.convert(document, Settings)
    except UnicodeDecodeError:
        raise Refusal(f"{path} is not UTF-8: save it as UTF-8") from None
    except RecursionError:
        raise Refusal(f"{path}: its lists or tables are nested too deeply") from None
    except ValueError as error:
        raise Refusal(f"{path}: {error}".replace("`$.", "`")) from None


class SettingsFile:
    """Gives the current settings, at the cost of one stat while the file is unchanged."""

    def __init__(self, config_folder: str) -> None:
        self.path = config_folder + "/daemon.toml"
        self._cache: StampCache[Settings] = StampCache()

    def locate(self, path: str) -> str:
        """A path as daemon.toml gives it: `~` is home, and a relative one starts at that file's folder."""
        return os.path.normpath(os.path.join(os.path.dirname(self.path), os.path.expanduser(path)))

    def read(self) -> Settings:
        return self._cache.get(self.path, self._parse)

    def _parse(self, stamps: Stamps) -> Settings:
        stamps[self.path] = disk.stamp(self.path)
        return parse_settings(disk.read(self.path) or b"", self.path)
