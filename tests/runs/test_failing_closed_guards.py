"""What a guard does when its ground shifts: a moved project, another HOME, a folder that it cannot see."""

import json

from box import BIN

HIDE = '[files]\nhide = ["./secret"]\n'


def test_a_hook_script_cannot_be_changed_replaced_or_moved_away(box):
    script = box.write("scripts/fmt.sh", "true\n", 0o755)
    attack = "echo x >> scripts/fmt.sh; mv scripts old; mkdir scripts; echo x > new; mv new scripts/fmt.sh"
    box.write(".claude/settings.json", json.dumps({"statusLine": {"command": "scripts/fmt.sh"}}))
    assert "settings.json runs outside" in box.run(attack).stderr
    assert script.read_text() == "true\n"
    box.profile('files.write = ["scripts/fmt.sh"]')
    assert box.run("echo x >> scripts/fmt.sh").returncode == 0
    assert script.read_text() == "true\nx\n"


def test_another_home_does_not_move_what_strict_hides(box):
    notes = box.write(box.home / "job/data", "CANARY")
    box.project = box.write(box.home / "project/own", "ran ").parent
    assert box.run(f"cat own {notes}").stdout == "ran CANARY"
    assert box.run(f"cat own {notes}", "-p", "strict", env={"HOME": str(box.root / "other")}).stdout == "ran "


def test_a_folder_that_a_run_closed_does_not_hide_gits_settings_from_the_next(box):
    box.host(
        "git init -q; git config include.path ../conf/g; mkdir conf; git config -f conf/g core.hooksPath h"
    )
    as_a_user = ["unshare", "--map-user=7", "--map-group=7", BIN / "deedbox", "run", "-c"]
    for closed in ("conf", ".git"):
        box.host(f"chmod 0 {closed}")
        result = box.call([*as_a_user, f"chmod 755 {closed}; mkdir h; touch h/pre-commit"])
        box.host(f"chmod 755 {closed}")
        assert result.returncode == 125 and f"chmod u+rX {box.project}/{closed}" in result.stderr
    box.host("mv .git/HEAD HEAD")
    assert box.call([*as_a_user, "touch ran; mkdir h; touch h/pre-commit"]).returncode == 1
    assert (box.project / "ran").exists() and not (box.project / "h/pre-commit").exists()
