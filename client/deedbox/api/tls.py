"""Reads the files of one side of mutual TLS. gRPC would report a bad one only as a failed handshake."""

import codecs
from pathlib import Path
from typing import NamedTuple

from deedbox.api import DeedboxError


class Identity(NamedTuple):
    """PEM: this side's certificate and key, and the authority that must have signed the other side's."""

    certificate: bytes
    key: bytes
    authority: bytes


def read_identity(cert_file: str, key_file: str, ca_file: str) -> Identity:
    import ssl  # a daemon with no [remote] never loads it

    def refuse_passphrase() -> str:
        raise DeedboxError(f"{key_file} is locked with a passphrase. Save it without one, with mode 600")

    try:
        paths = map(Path, (cert_file, key_file, ca_file))
        identity = Identity(*(path.read_bytes().removeprefix(codecs.BOM_UTF8) for path in paths))
    except OSError as error:
        raise DeedboxError(f"cannot read {error.filename}: {error.strerror}") from None
    checker = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        checker.load_cert_chain(cert_file, key_file, refuse_passphrase)
    except OSError:
        raise DeedboxError(f"{cert_file} and {key_file} are not a PEM certificate and its key") from None
    try:
        checker.load_verify_locations(ca_file)
    except OSError:
        raise DeedboxError(f"{ca_file} holds no PEM certificate") from None
    return identity
