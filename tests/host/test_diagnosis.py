import errno
import select
import socket
import sys
from dataclasses import replace

import pytest

from box import BIN
from deedboxd.host.diagnosis import Facts, diagnose

HEALTHY = Facts("6.1.0-50-amd64", "x86_64", "/usr/bin/bwrap", "bubblewrap 0.10.0", has_libseccomp=True)
DOCKER = {"in_container": True, "apparmor_label": "docker-default (enforce)", "masked_proc": ("/proc/kcore",)}


def fixes(**changes):
    return [check.fix for check in diagnose(replace(HEALTHY, **changes)) if check.fix]


def test_a_restriction_that_stops_nothing_needs_no_fix():
    assert fixes() == []
    assert fixes(kernel="5.19.0", bubblewrap_version="bubblewrap 0.6.1", architecture="aarch64") == []
    assert fixes(apparmor_restricts_userns=True, under_seccomp=True, **DOCKER) == []


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"kernel": "5.4.0-200-generic"}, "newer kernel"),
        ({"architecture": "riscv64"}, "x86-64 or arm64"),
        ({"ptrace_scope": 3}, "2 or less"),
        ({"bubblewrap": None}, "apt install bubblewrap"),
        ({"bubblewrap_version": "bubblewrap 0.4.1"}, "0.6 or later"),
        ({"bubblewrap_version": ""}, "reinstall"),
        ({"has_libseccomp": False}, "libseccomp2"),
        (
            {
                "failed_step": "listener",
                "failed_errno": errno.EBUSY,
                "kernel": "6.6.87.2-microsoft-standard-WSL2",
            },
            "networkingMode=nat",
        ),
        ({"failed_step": "net", "failed_errno": errno.ENOSPC}, "user.max_net_namespaces"),
        ({"failed_step": "user", "userns_clone_disabled": True}, "unprivileged_userns_clone=1"),
        ({"failed_step": "ids", "apparmor_restricts_userns": True}, "--print apparmor"),
        ({"failed_step": "mount", "apparmor_restricts_userns": True, **DOCKER}, "apparmor=unconfined"),
        (
            {"failed_step": "user", "under_seccomp": True, "apparmor_restricts_userns": True, **DOCKER},
            "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined",
        ),
        ({"failed_step": "user", "failed_errno": errno.EPERM}, "chroot"),
    ],
)
def test_each_cause_has_one_fix(changes, fix):
    [found] = fixes(**changes)
    assert fix in found


def test_doctor_makes_a_real_launch(box):
    result = box.cli("doctor")
    assert result.returncode == 0, result.stdout
    assert "ok    launch" in result.stdout and "ok    gateway" in result.stdout


# What a kernel without netfilter answers: socket(AF_NETLINK, _, NETLINK_NETFILTER) gives EPROTONOSUPPORT.
NO_NETFILTER = (
    "import os, pyseccomp as s, sys; f = s.SyscallFilter(s.ALLOW);"
    " f.add_rule(s.ERRNO(93), 'socket', s.Arg(0, s.EQ, 16), s.Arg(2, s.EQ, 12));"
    " f.load(); os.execvp(sys.argv[1], sys.argv[1:])"
)


@pytest.mark.parametrize("has_nftables", [False, True])
def test_without_nftables_commands_run_nothing_gets_out_and_the_fix_is_named(box, has_nftables):
    wrapper = [] if has_nftables else [sys.executable, "-c", NO_NETFILTER]
    doctor = box.call([*wrapper, BIN / "deedbox", "doctor"])
    assert (doctor.returncode, "modprobe" in doctor.stdout) == ((0, False) if has_nftables else (1, True))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        box.profile(f'[network]\nhosts = {{ "site.test" = "127.0.0.1" }}\nallow = ["site.test:{port}"]\n')
        run = box.run(f"echo ran; : </dev/tcp/site.test/{port}")
        assert bool(select.select([server], [], [], 0)[0]) == has_nftables
    assert (run.stdout, "modprobe" in run.stderr) == ("ran\n", not has_nftables)


# As Docker's default profile does.
FORBID_UNSHARE = (
    "import os, pyseccomp as s, sys; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.ERRNO(1), 'unshare');"
    " f.load(); os.execvp(sys.argv[1], sys.argv[1:])"
)


# As WSL 2 does under mirrored networking. The listener stays open in the waiting parent.
LISTEN = (
    "import pyseccomp as s, subprocess, sys; f = s.SyscallFilter(s.ALLOW); f.add_rule(s.NOTIFY, 'acct');"
    " f.load(); status = subprocess.call(sys.argv[1:]); subprocess.call([sys.argv[1], 'daemon', 'stop']);"
    " sys.exit(status)"
)


def private(setup):
    return ["unshare", "--map-root-user", "--mount", "sh", "-ec", f'{setup}; exec "$@"', "-"]


@pytest.mark.parametrize(
    ("wrapper", "fix"),
    [
        (private("echo 0 >/proc/sys/user/max_user_namespaces"), "sysctl user.max_user_namespaces="),
        (private("mount --bind /dev/null /proc/uptime"), "systempaths=unconfined"),
        (private("mount --bind /dev/null $(readlink -f /usr/lib/*/libseccomp.so.2)"), "install libseccomp2"),
        ([sys.executable, "-c", FORBID_UNSHARE], "seccomp=unconfined"),
        ([sys.executable, "-c", LISTEN], "outside that sandbox"),
        (private("mount --bind /dev/null /usr/bin/bwrap"), "install bubblewrap"),
    ],
    ids=["no user namespaces", "masked proc", "no libseccomp", "seccomp", "listener", "no bubblewrap"],
)
def test_on_a_really_broken_machine_nothing_runs_and_the_fix_is_named(box, wrapper, fix):
    doctor = box.call([*wrapper, BIN / "deedbox", "doctor"])
    assert doctor.returncode == 1
    assert fix in doctor.stdout
    run = box.call([*wrapper, BIN / "deedbox", "run", "-c", ">ran"])
    assert run.returncode == 125
    assert fix in run.stderr
    assert not (box.project / "ran").exists()
