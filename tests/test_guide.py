"""Types each line of the guide, and looks for the output that the guide shows."""

import re

from box import REPOSITORY


def test_the_guide_works_as_written(box):
    blocks = re.findall(r"```console\n(.*?)```", (REPOSITORY / "docs/guide.md").read_text(), re.S)
    steps = [step.splitlines() for step in re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]]
    script = "".join(f"{command}\necho @$?@\n" for command, *_ in steps)
    printed = re.findall(r"(.*?)@(\d+)@\n", box.host(f"set +e; exec 2>&1\n{script}", cwd=box.home), re.S)
    assert len(steps) > 10
    for (command, *shown), (output, status) in zip(steps, printed, strict=True):
        assert (status != "0") == any("deedbox: denied" in line for line in shown), (command, output)
        for line in shown:
            assert re.search(".*".join(map(re.escape, re.split(r" ?\.\.\. ?", line))), output), (line, output)
