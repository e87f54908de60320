"""The systemd units and the AppArmor profile, checked by systemd's and AppArmor's own parsers."""

import re
import shutil

import pytest

from box import BIN
from deedbox.api import DeedboxError
from deedbox.cli import systemd_units
from deedbox.fast import autostart


@pytest.fixture
def script(box, monkeypatch):
    script = box.root / "100% my tööls/deedboxd"
    script.parent.mkdir()
    shutil.copy(BIN / "deedboxd", script)
    monkeypatch.setattr(autostart, "daemon_script", lambda: script)
    monkeypatch.setenv("DEEDBOX_HOME", str(box.root / "own home"))
    return script


@pytest.mark.parametrize("kind", ["user", "system"])
def test_systemd_accepts_the_unit(box, script, kind):
    text = systemd_units.render(kind)
    assert ("own home" in text) == (kind == "user")
    unit = box.write(systemd_units.FILES[kind], text)
    verify = ["systemd-analyze", f"--{kind}", "verify", str(unit).replace("@.", "@runner.")]
    result = box.call(verify, env={"XDG_RUNTIME_DIR": str(box.home)})
    assert (result.returncode, "deedbox" in result.stderr) == (0, False), result.stderr
    script.unlink()
    assert box.call(verify, env={"XDG_RUNTIME_DIR": str(box.home)}).returncode != 0


def test_apparmor_accepts_the_profile(box, script):
    text = systemd_units.render("apparmor")
    assert f'profile deedbox "{script}" ' in text
    if re.search(r"version [23]\.", box.host("/sbin/apparmor_parser --version")):
        text = text.replace("abi/4.0", "abi/3.0").replace("userns,", "")  # new in AppArmor 4
    parse = ["/sbin/apparmor_parser", "--skip-kernel-load", "--skip-cache"]
    result = box.call([*parse, box.write("profile", text)])
    assert result.returncode == 0, result.stderr
    assert box.call([*parse, box.write("profile", text.replace("flags", "flogs"))]).returncode != 0


def test_the_printed_files_name_this_installation(box):
    for kind in systemd_units.FILES:
        assert f'"{BIN}/deedboxd"' in box.cli("daemon", "install", "--print", kind).stdout


def test_a_path_that_would_add_a_setting_is_refused(script, monkeypatch):
    monkeypatch.setenv("DEEDBOX_HOME", "/tmp/x\nExecStartPre=/bin/false")
    with pytest.raises(DeedboxError, match="cannot go in a unit"):
        systemd_units.render("user")


def test_without_a_user_manager_nothing_is_installed(box):
    result = box.cli("daemon", "install", env={"XDG_RUNTIME_DIR": str(box.home)})
    assert result.returncode == 125
    assert "systemctl --user" in result.stderr
    assert not (box.home / ".config/systemd").exists()
