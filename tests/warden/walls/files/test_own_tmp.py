"""The short way for changes in the session's /tmp takes none that needs a judgement."""


def test_a_link_from_tmp_leads_to_no_guarded_file_and_past_no_journal(box):
    box.write("kept", "work")
    text = f"ln -s {box.project} /tmp/p; echo x > /tmp/p/.envrc; cd /tmp; rm p/kept; mkdir p/made"
    assert "denied write" in box.run(text).stderr
    assert sorted(path.name for path in box.project.iterdir()) == ["made"]
    assert box.cli("undo").returncode == 0
    assert (box.project / "kept").read_text() == "work" and not (box.project / "made").exists()


def test_dots_lead_from_tmp_to_no_guarded_file(box):
    box.run(
        f"mkdir /tmp/d; echo x > /tmp/d/../..{box.project}/.envrc; echo x > /tmp/d/../..{box.project}/free"
    )
    assert [path.name for path in box.project.iterdir()] == ["free"]


def test_a_rule_on_tmp_holds(box):
    text = "mkdir /tmp/ruled; cd /tmp; : > a.key; : > free; ls -d ruled a.key free"
    assert box.run(text).stdout == "a.key\nfree\nruled\n"
    box.claude_rules(deny=["Edit(//tmp/ruled/**)", "Edit(//tmp/*.key)"])
    assert box.run(text).stdout == "free\n"


def test_a_removed_folder_is_not_taken_for_one_of_that_name(box):
    text = "cd /tmp; mkdir d 'd (deleted)'; cd d; rmdir ../d; mkdir new; ls '/tmp/d (deleted)'; echo end"
    result = box.run(text)
    assert result.stdout == "end\n" and "No such file" in result.stderr
