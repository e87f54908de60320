"""Why a sandbox cannot start on this machine, and the narrowest fix.

This imports only the standard library, so `deedbox doctor` can run it as a program when the daemon
cannot start.
"""

import ctypes
import errno
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MIN_KERNEL = (5, 19)
MIN_BUBBLEWRAP = (0, 6)
ARCHITECTURES = ("x86_64", "aarch64")

_NAMESPACES = ("user", "mnt", "ipc", "net", "pid")
_RESTART = "then run: deedbox daemon stop"
_INSTALL_BUBBLEWRAP = "sudo apt install bubblewrap (or the same with dnf, zypper or pacman)"


@dataclass(frozen=True)
class Facts:
    kernel: str
    architecture: str
    bubblewrap: str | None
    # What `bwrap --version` printed.
    bubblewrap_version: str
    has_libseccomp: bool
    # The step of `trial` that failed, if one did.
    failed_step: str = ""
    failed_errno: int = 0
    userns_clone_disabled: bool = False
    apparmor_restricts_userns: bool = False
    apparmor_label: str = ""
    in_container: bool = False
    under_seccomp: bool = False
    masked_proc: tuple[str, ...] = ()
    ptrace_scope: int = 0


class Check(NamedTuple):
    name: str
    detail: str
    # Empty when the check passed.
    fix: str = ""


def explain_failure(error: str) -> str:
    """A launch's error, followed by whatever is wrong with this machine, and its fix."""
    problems = [check for check in diagnose(gather_facts()) if check.fix]
    return " ".join([error.rstrip(". \n") + ".", *(f"Cause: {p.detail}. Fix: {p.fix}" for p in problems)])


def diagnose(facts: Facts) -> list[Check]:
    return [_kernel(facts), _bubblewrap(facts), _seccomp(facts), _namespaces(facts)]


def _kernel(facts: Facts) -> Check:
    found = f"Linux {facts.kernel} on {facts.architecture}"
    if facts.architecture not in ARCHITECTURES:
        return Check("kernel", f"{found} is not supported", "use an x86-64 or arm64 machine")
    if _version(facts.kernel) < MIN_KERNEL:
        return Check(
            "kernel",
            f"{found} is older than 5.19, which the watcher needs",
            "boot a newer kernel (Ubuntu 22.04: sudo apt install linux-generic-hwe-22.04; WSL: wsl --update)",
        )
    if facts.ptrace_scope == 3:
        return Check(
            "kernel",
            "kernel.yama.ptrace_scope is 3, so the watcher cannot read a system call's arguments",
            "set it to 2 or less under /etc/sysctl.d, and reboot",
        )
    return Check("kernel", found)


def _bubblewrap(facts: Facts) -> Check:
    if not facts.bubblewrap:
        return Check("bubblewrap", "bubblewrap (bwrap) is not on the daemon's PATH", _INSTALL_BUBBLEWRAP)
    if not facts.bubblewrap_version.startswith("bubblewrap "):
        return Check(
            "bubblewrap",
            f"{facts.bubblewrap} is no working bubblewrap (--version gave {facts.bubblewrap_version!r})",
            f"remove it, or reinstall it: {_INSTALL_BUBBLEWRAP}",
        )
    found = f"{facts.bubblewrap_version} at {facts.bubblewrap}"
    if _version(facts.bubblewrap_version) < MIN_BUBBLEWRAP:
        return Check(
            "bubblewrap",
            f"{found} is older than 0.6",
            f"install bubblewrap 0.6 or later (Debian 12 and Ubuntu 22.04 have it), {_RESTART}",
        )
    return Check("bubblewrap", found)


def _seccomp(facts: Facts) -> Check:
    if not facts.has_libseccomp:
        return Check(
            "libseccomp",
            "libseccomp is not installed",
            "sudo apt install libseccomp2 (elsewhere: libseccomp)",
        )
    if facts.failed_step != "listener":
        return Check("libseccomp", "found")
    if facts.failed_errno != errno.EBUSY:
        return Check(
            "seccomp",
            f"the kernel refused a seccomp listener: {os.strerror(facts.failed_errno)}",
            "boot your distribution's standard kernel, and start the daemon outside any other sandbox",
        )
    cause = "another program already listens to the daemon's system calls, and Linux allows only one"
    if "microsoft" in facts.kernel.lower():
        return Check(
            "seccomp",
            f"{cause}. On WSL 2, mirrored networking does that",
            "set networkingMode=nat under [wsl2] in %UserProfile%\\.wslconfig, then run: wsl --shutdown",
        )
    return Check(
        "seccomp",
        cause,
        "run deedbox daemon stop and deedbox daemon start from a terminal outside that sandbox, or switch "
        "off the container's interception of system calls (in LXD and Incus, security.syscalls.intercept.*)",
    )


def _namespaces(facts: Facts) -> Check:
    if facts.failed_step in ("", "listener"):
        return Check("namespaces", "user, mount, network and PID namespaces and a fresh /proc are permitted")
    return Check("namespaces", *_namespace_problem(facts))


def _namespace_problem(facts: Facts) -> tuple[str, str]:
    step = facts.failed_step
    if step in _NAMESPACES and facts.failed_errno == errno.ENOSPC:
        setting = f"user.max_{step}_namespaces"
        return f"{setting} allows no more {step} namespaces", _sysctl(f"{setting}=16384")
    if step in _NAMESPACES and facts.failed_errno == errno.EINVAL:
        return f"this kernel was built without {step} namespaces", "boot your distribution's standard kernel"
    if step == "user" and facts.userns_clone_disabled:
        return "kernel.unprivileged_userns_clone is 0", _sysctl("kernel.unprivileged_userns_clone=1")
    if step == "proc" and facts.masked_proc:
        return (
            f"parts of /proc are masked, such as {facts.masked_proc[0]}, so a fresh one is refused",
            _container_fix(facts, ["systempaths"])
            if facts.in_container
            else "in Docker, pass --security-opt systempaths=unconfined; in a systemd unit, remove "
            "ProtectKernelTunables, ProtectKernelLogs, ProtectHostname and ProcSubset",
        )
    if facts.in_container and step == "user" and facts.under_seccomp:
        return "the container's seccomp profile forbids user namespaces", _container_fix(facts, ["seccomp"])
    if _in_container_apparmor(facts):
        return (
            f"the container's AppArmor profile, {facts.apparmor_label}, forbids mounts",
            _container_fix(facts, []),
        )
    if facts.apparmor_restricts_userns and not (step == "user" and facts.under_seccomp):
        return (
            "AppArmor restricts user namespaces to programs that have a profile, as on Ubuntu 24.04",
            "give deedboxd alone that right: deedbox daemon install --print apparmor | "
            "sudo tee /etc/apparmor.d/deedbox && sudo apparmor_parser -r /etc/apparmor.d/deedbox && "
            "deedbox daemon stop",
        )
    if facts.under_seccomp:
        return (
            "a seccomp filter around the daemon forbids namespaces or mounts",
            "in Docker, pass --security-opt seccomp=unconfined; under another sandbox, such as an agent's "
            "own, run deedbox daemon stop and deedbox daemon start from a terminal outside it",
        )
    return (
        f"the kernel refused a sandbox's {step!r} step: {os.strerror(facts.failed_errno)}",
        "start the daemon outside any chroot or other sandbox, and look in the kernel's log for a denial",
    )


def _container_fix(facts: Facts, options: list[str]) -> str:
    """Every option that this container needs, so that one restart is enough."""
    options = [
        *options,
        *["apparmor"] * _in_container_apparmor(facts),
        *["systempaths"] * bool(facts.masked_proc),
    ]
    flags = " ".join(f"--security-opt {option}=unconfined" for option in dict.fromkeys(options))
    return f"start the container with {flags} (it needs neither --privileged nor added capabilities)"


def _in_container_apparmor(facts: Facts) -> bool:
    return facts.in_container and facts.apparmor_label.endswith("(enforce)")


def _sysctl(assignment: str) -> str:
    return f"sudo sysctl {assignment} (a file under /etc/sysctl.d keeps it)"


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def gather_facts() -> Facts:
    bubblewrap = shutil.which("bwrap")
    trial = re.fullmatch(r"(\w+) (\d+)", _output(sys.executable, "-IS", Path(__file__).with_name("trial.py")))
    mounts = [line.split(" ")[4] for line in _read("/proc/self/mountinfo").split("\n") if line]
    return Facts(
        kernel=os.uname().release,
        architecture=os.uname().machine,
        bubblewrap=bubblewrap,
        bubblewrap_version=_output(bubblewrap, "--version") if bubblewrap else "",
        has_libseccomp=_has_libseccomp(),
        failed_step=trial[1] if trial else "",
        failed_errno=int(trial[2]) if trial else 0,
        userns_clone_disabled=_read("/proc/sys/kernel/unprivileged_userns_clone") == "0",
        apparmor_restricts_userns=_read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1",
        apparmor_label=_read("/proc/self/attr/apparmor/current"),
        in_container=any(
            map(os.path.exists, ("/.dockerenv", "/run/.containerenv", "/run/secrets/kubernetes.io"))
        ),
        under_seccomp="Seccomp:\t2" in _read("/proc/self/status"),
        masked_proc=tuple(
            m for m in mounts if m.startswith("/proc/") and not m.endswith(("binfmt_misc", "nfsd"))
        ),
        ptrace_scope=int(_read("/proc/sys/kernel/yama/ptrace_scope") or 0),
    )


def _read(path: str) -> str:
    try:
        return os.fsdecode(Path(path).read_bytes()).strip()
    except OSError:
        return ""


def _output(*argv: str | Path) -> str:
    try:
        result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return os.fsdecode(result.stdout or result.stderr).strip()[:200]


def _has_libseccomp() -> bool:
    try:
        ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return False
    return True


if __name__ == "__main__":
    json.dump(diagnose(gather_facts()), sys.stdout)
