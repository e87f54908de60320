"""Knows which grants give away far more than they name, and says so in words for a person.

It goes by well-known names, so a grant that it says nothing about is not thereby safe.
"""

import re

from deedboxd.policy.allow_command import PATH_KEYS
from deedboxd.policy.endpoints import is_metadata, parse_endpoint
from deedboxd.policy.patterns import PathPattern, from_profile, within
from deedboxd.policy.profile import Profile, Setting

# Something outside the sandbox runs these later, or takes orders from them.
RUN_LATER = (
    *("/etc", "/usr", "/bin", "/sbin", "/lib", "/lib64", "/boot", "/proc", "/sys", "/dev", "/run"),
    *("/var/spool", "~/bin", "~/.local/bin", "~/.local/lib", "~/.local/share/applications", "~/go/bin"),
    *("~/.bash*", "~/.zsh*", "~/.z*login", "~/.zprofile", "~/.profile", "~/.x*", "~/.oh-my-zsh", "~/.*rc"),
    *("~/.gitconfig", "~/.tmux.conf", "~/.vim", "~/.emacs*", "~/.pam_environment", "~/.pip", "~/.m2/*.xml"),
    *("~/.config/" + name for name in ("git", "fish", "systemd", "autostart", "environment.d", "nvim")),
    *("~/.config/" + name for name in ("pip", "uv", "go/env", "direnv", "Code", "deedbox")),
    *("~/.cargo/bin", "~/.cargo/config*", "~/.cargo/env", "~/.rustup", "~/.pyenv", "~/.nvm", "~/.asdf"),
    *("~/.claude", "~/.codex", "~/.gemini", "~/.copilot", "~/.cursor", "~/.vscode*"),
)
RUN_LATER_ANYWHERE = re.compile(r"/\.(git|deedbox\.toml|envrc|mcp\.json|claude|codex|vscode|idea)(/|$)")
SECRET = re.compile(r"secret|token|credential|passw|\.(pem|key|p12|env)$|/\.env\.|/id_\w+$", re.I)
# Whoever holds one of these sockets can use the user's keys, or run programs outside.
POWERFUL_SOCKET = re.compile(
    r"docker|podman|containerd|crio|lxd|incus|libvirt|ssh|gpg|gnupg|agent|keyring|bus|systemd|tmux|screen"
    r"|X11|wayland|sway|vscode|nvim|snapd",
    re.I,
)
_KEY_SOCKET = re.compile(r"ssh|gpg|gnupg|agent|keyring", re.I)
_DISK = re.compile(r"/dev(/(sd|vd|xvd|nvme|mmcblk|dm-|loop|mapper|disk|k?mem|input|uinput|pts|tty[0-9]).*)?")
# Docker's API, and the debuggers of Chromium and Node.
_POWERFUL_PORTS = ("2375", "2376", "9222", "9229")
_WHOLE_HOST = "This amounts to the whole host: "
RUNS_OUTSIDE = _WHOLE_HOST + "what a run writes there is run later, outside the sandbox, as you."


def risk_of(setting: Setting, profile: Profile, root: str, home: str) -> str:
    """What a person should know before making the grant, or nothing."""
    value = str(setting.value)
    if setting.key in PATH_KEYS:
        return _path_risk(setting.key, from_profile(value, root, home).base, profile, root, home)
    if setting.key == "network.host_ports" and value in _POWERFUL_PORTS:
        return _WHOLE_HOST + "what usually listens on that port runs any program that it is asked to."
    if setting.key == "network.allow":
        return _host_risk(value)
    if setting.key == "rules.log_only":
        return "That rule of yours then stops nothing in this project. What it covers is only logged."
    return ""


def _host_risk(entry: str) -> str:
    hosts = parse_endpoint(entry).host
    if hosts == "*" or (not isinstance(hosts, str) and hosts.prefixlen == 0):
        return "A run can then send whatever it reads to anyone."
    if not isinstance(hosts, str) and is_metadata(hosts[0]):
        return _WHOLE_HOST + "a cloud hands out this machine's credentials at that address."
    return ""


def _path_risk(key: str, path: str, profile: Profile, root: str, home: str) -> str:
    def meets(pattern: PathPattern) -> bool:
        return pattern.covers(path) or (within(pattern.base, path) and pattern.base != root)

    if key == "network.sockets":
        if _KEY_SOCKET.search(path):
            return "A run can then use your keys, and log in wherever you can."
        if POWERFUL_SOCKET.search(path):
            return _WHOLE_HOST + "whoever holds that socket can run any program outside the sandbox."
        return ""
    if key == "files.devices":
        return _WHOLE_HOST + "it gives raw disks, memory or keyboards." if _DISK.fullmatch(path) else ""
    if key == "files.write":
        run_later = (from_profile(text, root, home) for text in RUN_LATER)
        if within(home, path) or RUN_LATER_ANYWHERE.search(path) or any(map(meets, run_later)):
            return RUNS_OUTSIDE
    if within(home, path):
        return "A run can then read your documents and your other projects."
    hidden = (from_profile(entry.value, root, home) for entry in profile.files.hide)
    is_kept_secret = any(pattern.covers(path) and not within(home, pattern.base) for pattern in hidden)
    if is_kept_secret and key == "files.write":
        return _WHOLE_HOST + "a run can then read the keys there, and set what their tools run outside."
    if is_kept_secret or SECRET.search(path):
        return "That looks like a key or a login. A run can then read it, and the agent's model can too."
    return ""
