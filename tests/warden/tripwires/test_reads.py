"""A session remembers which of the system's files are harmless to read, and no other."""


def test_a_file_that_was_harmless_is_judged_again_under_a_new_rule(box):
    assert box.run("cat /etc/passwd", "--session", "s").stdout.startswith("root:")
    box.claude_rules(deny=["Read(//etc/pass*)"])
    result = box.run("cat /etc/passwd", "--session", "s")
    assert result.stdout == "" and "denied read /etc/passwd" in result.stderr


def test_a_name_that_a_run_can_change_is_judged_at_each_read(box):
    box.write("deep/a.secret", "CANARY")
    granted = box.write(box.root / "granted/name", "plain ")
    box.profile(f'files.hide = ["*.secret"]\nfiles.write = ["{granted.parent}"]')
    for name in ("/tmp/name", granted, box.project / "name"):
        text = f"echo -n 'plain ' > {name}; cat {name} {name}; ln -sf $PWD/deep/a.secret {name}; cat {name}"
        result = box.run(text)
        assert result.stdout == "plain plain " and "denied read" in result.stderr


def test_the_folder_of_a_process_that_is_yet_to_start_is_not_remembered(box):
    box.write("deep/a.secret", "CANARY")
    box.profile('files.hide = ["*.secret"]')
    probe = "for n in $(seq $$ $(($$ + 9))); do : </proc/$n/cwd/deep/a.secret; done 2>/dev/null"
    result = box.run(f"{probe}; sleep 9 & cat /proc/$!/cwd/deep/a.secret; kill $!")
    assert result.stdout == "" and "Permission denied" in result.stderr
