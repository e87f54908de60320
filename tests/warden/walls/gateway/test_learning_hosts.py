PROFILE = '# Our test hosts\n[network]\nhosts = { "a.test" = "127.0.0.1", "b.test" = "127.0.0.1" }  # fixed\n'


def test_a_build_that_fetches_passes_in_enforce_mode_once_it_is_audited_and_learned(box, site):
    box.profile(PROFILE)
    steps = f"curl -fsS -o out https://a.test:{site.port}/hello"
    steps += f" && rm -rf dep && git clone -q http://b.test:{site.plain}/o/r.git dep"
    box.write("Makefile", f"all:\n\t@{steps}\n")
    assert box.run("make", "--mode", "audit").returncode == 0
    assert {deed["decision"] for deed in box.log("--last", "--missed")} == {"audited"}
    assert box.run("make").returncode != 0

    assert box.cli("learn", "--write").returncode == 0
    learned = (box.project / ".deedbox.toml").read_text()
    assert learned == PROFILE + f'allow = ["a.test:{site.port}", "b.test:{site.plain}"]\n'
    (box.project / "out").unlink()
    result = box.run("make")
    assert (result.returncode, result.stderr) == (0, "")
    assert (box.project / "out").read_text() == "hello\n"
    assert box.log("--last", "--denied") == []
    assert box.run(f"curl -fsS http://a.test:{site.plain}/hello").returncode != 0
