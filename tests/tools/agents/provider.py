"""The scripted model under its providers' real names, with TLS and an OAuth token endpoint, on loopback."""

import base64
import json
import os
import shutil
import ssl
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qsl

from tools.agents.harness import PROGRAMS, shell_call
from tools.agents.model import Model, _Handler

NAMES = (
    *("api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
    *("generativelanguage.googleapis.com", "oauth2.googleapis.com", "cloudcode-pa.googleapis.com"),
    *("api.github.com", "api.githubcopilot.com", "models.test"),
)
# Every made-up key and token holds this.
SECRET = "M4deUpSecret0123456789abcdefghijklmnopqrstuv"


def jwt(signature, **claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return ".".join([*(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts), signature])


class Provider(Model):
    """`logins` are those that the model was sent, and `renewals` the refresh tokens that were used."""

    def __init__(self, box):
        super().__init__([])
        self.box, self.logins, self.renewals, self.pages = box, [], [], {}
        address = f"127.43.{os.getpid() >> 8 & 255}.{os.getpid() & 255}"
        names = ",".join("DNS:" + name for name in NAMES)
        box.host(
            f"""key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
            openssl req -x509 $key -subj /CN=provider -addext subjectAltName={names} -keyout key -out cert""",
            cwd=box.root,
        )
        box.env["SSL_CERT_FILE"] = str(box.root / "cert")
        box.env["PATH"] += f":{PROGRAMS}:{os.path.dirname(shutil.which('node'))}"
        box.env["SHELL"] = "/bin/bash"
        hosts = "".join(f'"{name}" = "{address}"\n' for name in NAMES)
        (box.root / "deedbox").mkdir(0o700, exist_ok=True)
        box.write(box.root / "deedbox/profile.toml", "[network.hosts]\n" + hosts)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(box.root / "cert", box.root / "key")
        self._server.server_close()
        self._server = ThreadingHTTPServer((address, 443), _ProviderHandler)
        self._server.socket = context.wrap_socket(self._server.socket, True, do_handshake_on_connect=False)
        self._server.model = self

    def run(self, agent, steps, *arguments, env=None):
        """Runs the whole agent inside, and returns all that it printed."""
        self.calls = [shell_call(agent, step) if isinstance(step, str) else step for step in steps]
        done = self.box.cli("run", "-p", agent, "--", agent, *arguments, env=env, timeout=240)
        return done.stdout + done.stderr

    def renew(self, refresh_token):
        self.renewals.append(refresh_token)
        token = jwt("new" + SECRET, exp=4_000_000_000)
        lasting = {"expires_in": 3600, "scope": "user:inference user:profile"}
        return {"access_token": token, "refresh_token": "next" + SECRET, **lasting}


class _ProviderHandler(_Handler):
    def do_POST(self):
        provider, page = self.server.model, self.server.model.pages.get(self.path.partition("?")[0])
        provider.logins += (value for value in self.headers.values() if SECRET in value)
        if page is None and not self.path.endswith("/token"):
            return super().do_POST()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        if page is None:
            fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
            page = provider.renew(fields["refresh_token"])
        return self._send("application/json", json.dumps(page))

    def do_GET(self):
        return (
            self.do_POST() if self.path.partition("?")[0] in self.server.model.pages else self.send_error(404)
        )
