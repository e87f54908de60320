"""What a run and its gateway need in order to inspect TLS. The daemon makes it, in authority.py."""

from msgspec import Struct

# /dev is the one folder that is the session's own, readable under every profile, and closed to writes.
BUNDLE, JAVA_STORE = "/dev/deedbox/ca-bundle.pem", "/dev/deedbox/ca-java.p12"
BUNDLE_VARIABLES = (
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT",
    "NODE_EXTRA_CA_CERTS", "npm_config_cafile", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
)  # fmt: skip


class Trust(Struct, frozen=True):
    """All in PEM, but for Java's store. The key never goes into a file or a sandbox."""

    key: bytes
    certificate: bytes
    # The authorities that real servers are checked against.
    roots: bytes
    java_store: bytes

    def __repr__(self) -> str:
        return "Trust(...)"

    def install(self, env: dict[str, str]) -> dict[str, bytes]:
        """Points every common tool at the bundle, and returns the files that the sandbox needs."""
        env.update(dict.fromkeys(BUNDLE_VARIABLES, BUNDLE))
        options = f"{env.get('JAVA_TOOL_OPTIONS', '')} -Djavax.net.ssl.trustStore={JAVA_STORE}"
        env["JAVA_TOOL_OPTIONS"] = options.strip()
        return {BUNDLE: self.certificate + self.roots, JAVA_STORE: self.java_store}
