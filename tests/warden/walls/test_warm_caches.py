"""The host's caches show through, and runs never change them."""

import os

CACHE = "~/.cache/uv"


def work(box, text, *flags, **options):
    result = box.run(f"set -e; cd {CACHE}; {text}", *flags, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_writes_stay_in_the_projects_layer_until_it_is_cleared(box):
    box.host(f"mkdir -p {CACHE}/go; cd {CACHE}; echo host | tee kept changed gone go/x")
    assert work(box, "cat kept; echo run > changed; rm gone; echo run > go/y; chmod 555 go") == "host\n"
    assert work(box, "cat changed; ls") == "run\nchanged\ngo\nkept\n"
    assert box.host(f"cd {CACHE}; cat changed gone; ls go") == "host\nhost\nx\n"
    (other := box.root / "other").mkdir()
    assert work(box, "cat changed; echo other > new", cwd=other) == "host\n"
    assert f"{box.project}\n     8 bytes  {box.home}/.cache\n" in box.host("deedbox cache")
    assert box.host("deedbox cache clear") == "Freed 8 bytes.\n"
    assert work(box, "cat changed gone") == "host\nhost\n"
    assert work(box, "cat new", cwd=other) == "other\n"


def test_a_sessions_next_run_sees_what_the_host_adds(box):
    box.run(f"mkdir -p {CACHE}; echo run > {CACHE}/early", "--session=s")
    box.host(f"mkdir -p {CACHE}")
    for name in ("a", "b", "c"):
        work(box, f"test ! -e {name}/file; (sleep 60 >/dev/null 2>&1 &)", "--session=s")
        box.host(f"mkdir {CACHE}/{name}; echo host > {CACHE}/{name}/file")
        assert work(box, f"cat {name}/file early", "--session=s") == "host\nrun\n"
    box.host(f"rm -r {CACHE}; mkdir {CACHE}; echo anew > {CACHE}/file")
    assert work(box, "cat file early", "--session=s") == "anew\nrun\n"


def test_sessions_side_by_side_lose_nothing(box):
    box.host(f"mkdir -p {CACHE}/d; echo host > {CACHE}/d/old")
    work(box, "echo a > d/a", "--session=a")
    assert work(box, "cat d/a; echo b > d/b; rm d/old", "--session=b") == "a\n"
    assert "deedbox session list" in box.cli("cache", "clear").stderr
    box.host("deedbox daemon stop")
    assert work(box, "cat d/*") == "a\nb\n"
    assert not any(os.listdir(side) for side in box.root.glob("deedbox/cache/projects/*/layers/*/*-upper"))


def test_a_cache_can_be_made_in_a_fresh_home(box):
    (box.home / ".local").mkdir()
    # Node.js tries the whole path first, and mkdir goes down from the top.
    node = "node -e 'fs.mkdirSync(process.argv[1], {recursive: true})' ~/.local/share/uv/tools/a"
    result = box.run(f"{node} && mkdir -p ~/go/pkg/mod && touch ~/go/pkg/mod/a")
    assert (result.returncode, result.stderr) == (0, "")
    assert box.host("ls ~/.local/share/uv/tools; ls ~/go/pkg") == ""


def test_a_dry_run_is_warm_and_leaves_nothing(box):
    box.host(f"mkdir -p {CACHE}; echo host > {CACHE}/a")
    work(box, "echo run > b")
    assert box.run(f"cd {CACHE}; cat a b; echo dry > b", "--dry-run").stdout == "host\nrun\n"
    assert work(box, "cat b") == "run\n"


def test_what_a_profile_hides_does_not_show_through(box):
    box.host(f"mkdir -p {CACHE}; echo host | tee {CACHE}/a {CACHE}/b")
    assert box.run(f"cat {CACHE}/a", "-p", "strict").stdout == ""
    box.profile(f'files.hide = ["{CACHE}/b"]\nfiles.watch = "writes"')
    assert box.run(f"cat {CACHE}/a {CACHE}/b").stdout == "host\n"


def test_a_folder_of_the_hosts_can_be_renamed(box):
    box.host(f"mkdir -p {CACHE}/a/b; echo host > {CACHE}/a/b/c")
    assert work(box, 'python3 -c \'import os; os.rename("a", "z")\'; cat z/b/c; ls') == "host\nz\n"
    assert box.host(f"ls {CACHE}") == "a\n"


def test_var_tmp_is_not_cleared_under_a_run(box):
    box.run("echo kept > /var/tmp/a; sleep 1000 >/dev/null 2>&1 &", "--session=s")
    assert "deedbox session list" in box.cli("cache", "clear").stderr
    assert box.run("cat /var/tmp/a").stdout == "kept\n"
    box.host("deedbox daemon stop; deedbox cache clear")
    assert box.run("test -e /var/tmp/a || echo gone").stdout == "gone\n"


def test_an_emptied_cache_counts_as_removed(box):
    box.host(f"mkdir -p {CACHE} ~/.cache/huggingface/hub; echo host > {CACHE}/a")
    assert "not empty" in box.run(f"LC_ALL=C rmdir {CACHE}").stderr
    assert work(box, f"cd; rm -r {CACHE}; rm -r .cache; find .cache -type f") == ""
    assert box.host(f"cat {CACHE}/a") == "host\n"


def test_a_cache_stays_warm_while_the_host_turns_it_into_a_link_and_back(box):
    box.host(f"mkdir -p {CACHE} ~/big/hf/hub; cd; echo host | tee {CACHE}/a big/hf/hub/a big/hf/token")
    work(box, "echo run > b")
    box.host(f"mv {CACHE} ~/big; ln -s ~/big/uv {CACHE}; ln -s ~/big/hf ~/.cache/huggingface")
    assert box.run(f"cat {CACHE}/a", "--dry-run").stdout == "host\n"
    assert work(box, "cat a; echo run > c") == "host\n"
    assert work(box, "cd ~/.cache/huggingface; mkdir xet; cat hub/a; ls") == "host\nhub\nxet\n"
    assert box.host("ls ~/big/uv; ls ~/big/hf") == "a\nhub\ntoken\n"
    box.host("cd ~/.cache; rm uv huggingface; mv ~/big/uv uv; mv ~/big/hf huggingface")
    assert work(box, "cat a ../huggingface/hub/a") == "host\nhost\n"
