"""The short-lived certificate authority that only sandboxes trust, and the certificates that it signs."""

import os
import re
import ssl
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import pkcs12
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from deedboxd.host import disk, kernel
from deedboxd.host.stamp_cache import StampCache, Stamps
from deedboxd.policy.network import Host
from deedboxd.policy.tls_trust import BUNDLE_VARIABLES, Trust

Key = ec.EllipticCurvePrivateKey

_LIFETIME, _RENEWAL = timedelta(days=14), timedelta(days=1)
_MAX_BUNDLE_BYTES = 8 << 20
_PEM = serialization.Encoding.PEM
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
)

_trusts: StampCache[Trust] = StampCache(4)


def current_trust(caller_env: Mapping[str, str]) -> Trust:
    """Today's authority. Real servers are checked against the system's roots and the caller's own."""
    named = (caller_env.get(name, "") for name in BUNDLE_VARIABLES)
    bundles = (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile, *named)
    paths, period = tuple(filter(os.path.isabs, bundles)), time.time() // _RENEWAL.total_seconds()
    return _trusts.get((paths, period), partial(_trust, paths, period))


@lru_cache(maxsize=256)
def site_context(authority_key: bytes, authority: bytes, host: Host) -> ssl.SSLContext:
    """For answering a client in the host's name."""
    signer, key = serialization.load_pem_private_key(authority_key, None), _new_key()
    assert isinstance(signer, Key)
    certificate = _sign(
        (x509.load_pem_x509_certificate(authority).subject, signer),
        (_name(str(host)[:64]), key),
        x509.SubjectAlternativeName([x509.DNSName(host) if isinstance(host, str) else x509.IPAddress(host)]),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with open(kernel.memfd_create("site"), "wb", buffering=0) as file:
        file.write(certificate.public_bytes(_PEM) + _pem(key))
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context


@lru_cache(maxsize=2)
def upstream_context(roots: bytes) -> ssl.SSLContext:
    """For calling the real server."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if roots:
        context.load_verify_locations(cadata=roots.decode())
    return context


@lru_cache(maxsize=1)
def _authority(period: float) -> tuple[Key, x509.Certificate]:
    own = (_name(f"Deedbox {os.urandom(4).hex()}"), _new_key())
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    return own[1], _sign(own, own, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)


def _trust(paths: tuple[str, ...], period: float, stamps: Stamps) -> Trust:
    """Only certificates are copied, since a bundle may hold a key too."""
    roots: dict[x509.Certificate, None] = {}
    stamps.update((path, disk.stamp(path)) for path in paths)
    readable = (path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK))
    for path in dict.fromkeys(map(os.path.realpath, readable)):
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            for block in _CERTIFICATE.findall(file.read(_MAX_BUNDLE_BYTES)):
                # One damaged root must not cost the others.
                with suppress(ValueError, x509.InvalidVersion):
                    roots[x509.load_pem_x509_certificate(block)] = None
    key, own = _authority(period)
    store = [pkcs12.PKCS12Certificate(root, b"%d" % number) for number, root in enumerate([own, *roots])]
    return Trust(
        key=_pem(key),
        certificate=own.public_bytes(_PEM),
        roots=b"".join(root.public_bytes(_PEM) for root in roots),
        java_store=pkcs12.serialize_java_truststore(store, serialization.NoEncryption()),
    )


def _sign(
    issuer: tuple[x509.Name, Key], subject: tuple[x509.Name, Key], *extensions: x509.ExtensionType
) -> x509.Certificate:
    now, public = datetime.now(UTC), subject[1].public_key()
    builder = (
        x509.CertificateBuilder(issuer[0], subject[0], public, x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + _LIFETIME)
    )
    for extension in (
        *extensions,
        x509.SubjectKeyIdentifier.from_public_key(public),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer[1].public_key()),
    ):
        builder = builder.add_extension(
            extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        )
    return builder.sign(issuer[1], hashes.SHA256())


def _new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def _pem(key: Key) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])
