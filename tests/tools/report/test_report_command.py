import json
import re
import time

import pytest
from markdown_it import MarkdownIt

from deedboxd.policy.deeds import Grant
from deedboxd.tools.report.summary import process_tree
from logs import deed, push, store, store_hostile


def report(box, *flags, **options):
    result = box.cli("report", *flags, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in flags else result.stdout


@pytest.fixture
def history(box, log):
    box.claude_rules(deny=["Bash(git push *)", "Bash(terraform *)"], allow=["Bash(ls *)"])
    store(log, "a", [push(), push()], "make release", time=time.time() - 7200)
    store(log, "b", [push(chain=("bash", "sh", "git"))], "sh -c 'git push'")
    store(log, "c", [push(miss=None)], "git push", verdict="deny", rule="Bash(git push *)")
    deeds = [
        deed("/cache/scratch"),
        deed("/p/out"),
        deed("/etc/x", decision="denied", miss="uncovered", rule="files.write"),
        deed("pkg.test:443", "connect"),
        deed("GET pkg.test:443/a b", "http"),
        deed("pkg.test:443", "connect", count=0, sent=3, received=40),
        deed("/h/.netrc", "read", decision="denied", probe=True),
    ]
    store(log, "d", deeds, "./build", session="other")


def test_misses_lead_grouped_by_rule_and_route(box, history):
    found = report(box, "--json")
    groups = [(g["rule"], [(way["how"], way["count"]) for way in g["routes"]]) for g in found["misses"]]
    assert groups[0] == ("Bash(git push *)", [("a build tool", 2), ("a nested shell", 1)])
    assert [rule for rule, _ in groups[1:]] == ["files.write"]
    assert [found["rules"][0][name] for name in ("texts", "deeds", "misses")] == [1, 4, 3]
    assert [use["rule"] for use in found["unused_rules"]] == ["Bash(terraform *)"]
    assert [use["path"] for use in found["files"]] == ["/p/out", "/cache/scratch"]
    assert found["hosts"] == [
        {"target": "pkg.test:443", "allowed": 1, "denied": 0, "sent": 3, "received": 40}
    ]
    assert sum(bar["deeds"] for bar in found["timeline"]) == found["totals"]["deeds"] == 10
    assert (found["totals"]["denied"], found["totals"]["probes"]) == (5, 1)
    order = "Misses.*a build tool.*Rule hits.*terraform.*Timeline.*Runs.*/p/out.*pkg.test"
    for form in ("text", "markdown"):
        assert re.search(order, report(box, "--format", form), re.DOTALL)


def test_a_report_covers_a_run_a_session_or_a_period(box, history):
    def runs(*flags):
        return "".join(run["id"] for run in report(box, "--json", *flags)["runs"])

    assert (runs("--run", "b"), runs("--session", "other"), runs("--last")) == ("b", "d", "d")
    assert (runs("--since", "1h"), runs("--until", "1h"), runs("--until", "2001-01-01")) == ("bcd", "a", "")


def test_exports_of_many_runners_merge_and_overlaps_count_once(box, history):
    lines = box.log()
    one = "".join(json.dumps(line) + "\n" for line in lines)
    two = "".join(json.dumps(line | {"host": "two", "later_field": 1}) + "\r\n" for line in lines)
    box.write("one.jsonl", one)
    box.write("é two.jsonl", "\ufeff" + two + "\r\n")
    own, alone = report(box, "--json"), report(box, "--json", "one.jsonl")
    for part in ("totals", "misses", "rules", "files", "hosts"):
        assert alone[part] == own[part]
    merged = report(box, "one.jsonl", "--json", "é two.jsonl", "-", input=one + one)
    assert merged["totals"] == {name: 2 * count for name, count in own["totals"].items()}
    assert "on 2 machines" in report(box, "one.jsonl", "é two.jsonl", "--session", "other")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'\n{"time": 1', "export, line 2: not a line of"),
        (b'{"time": 1}', "missing required field `run`"),
        (b"[" * 100_000, "line 1: not a line of"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (None, "cannot read export: No such file"),
    ],
    ids=["cut", "field", "deep", "utf-16", "absent"],
)
def test_a_bad_export_is_named_and_the_old_report_is_kept(box, content, cause):
    if content:
        box.write("export", content)
    old = box.write("old.html", "old")
    result = box.cli("report", "export", "-o", "old.html")
    assert result.returncode == 125 and cause in result.stderr
    assert old.read_text() == "old"


def test_markup_and_escapes_stay_text_in_the_terminal_and_in_markdown(box, log):
    store_hostile(log)
    text, markdown = (report(box, "--format", form) for form in ("text", "markdown"))
    assert r"\x1b[2J" in text
    assert (text + markdown).replace("\n", "").isprintable()
    html = MarkdownIt("commonmark").enable("table").render(markdown)
    layout = {"h1", "h2", "h3", "p", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<([^/\s>]+)", html)) == layout
    assert html.count("<h1>") == 1
    assert "<td><code>&lt;/script&gt;&lt;img src=x" in html and "<code>'`a` | b'" in html


def test_a_process_tree_follows_pids_and_then_chains():
    def started(chain, pid, ppid):
        return deed(chain[-1], "exec", chain=tuple(chain), pid=pid, ppid=ppid)

    execs = [("b", 1, 0), ("bm", 1, 0), ("bms", 2, 1), ("bmc", 3, 1), ("bmsg", 4, 2), ("bmsx", 9, 8)]
    tree = process_tree([started(*exec) for exec in execs])
    assert [f"{line.depth}{line.action}" for line in tree] == ["0b", "1m", "2s", "3g", "3x", "2c"]


def test_what_a_dry_run_wrote_is_not_among_the_files_changed(box):
    box.run("touch tried", "--dry-run")
    box.run("touch real")
    report = json.loads(box.cli("report", "--json").stdout)
    assert [use["path"] for use in report["files"]] == [str(box.project / "real")]
    assert [run["dry"] for run in report["runs"]] == [True, False]


def test_a_long_command_gets_lines_of_its_own(box):
    box.write(".env", "")
    box.claude_rules(deny=["Read(.env)"])
    box.run(text := f"X=$PWD; true {'a' * 100}; cat .e*")
    lines = [line.strip() for line in box.cli("report").stdout.splitlines()]
    assert {f"the text said: {text}", "how it got past: a glob"} <= set(lines)


def test_the_log_and_the_report_can_be_limited_to_one_project(box, log):
    box.host("git init -q; mkdir sub")
    store(log, "here", [push()], "make release", project=str(box.project))
    store(log, "there", [push()], "make other")
    assert [(deed["run"], deed["route"]) for deed in box.log("--project")] == [("here", "a build tool")]
    assert [deed["run"] for deed in box.log("--project", "sub", "--last")] == ["here"]
    assert [run["id"] for run in report(box, "--json", "--project", "/p")["runs"]] == ["there"]
    box.write("all.jsonl", box.cli("log", "--json").stdout)
    assert [run["id"] for run in report(box, "all.jsonl", "--json", "--project")["runs"]] == ["here"]
    assert "is no folder" in box.cli("report", "--project", "all.jsonl").stderr


def test_each_missed_rule_comes_with_what_to_change(box, log):
    wider = push(chain=("bash", "git"), argv=("git", "push", "-f"), rule="Bash(git push --force*)")
    store(log, "a", [wider], "git push -f")
    store(log, "b", [push(grant=Grant("rules.log_only", "Bash(git push *)"))], "make release")
    advice = {group["rule"]: group["advice"] for group in report(box, "--json")["misses"]}
    assert advice["Bash(git push --force*)"].endswith("deedbox compare --patch.")
    assert re.match("Only the sandbox.*own scripts.*deedbox allow", advice["Bash(git push *)"])
    assert "What to change: Only the sandbox" in report(box)
