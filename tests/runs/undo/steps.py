"""Steps that undo's tests share."""

import re

from trees import snapshot

FIRST_COMMIT = "git init -q; echo one >a; mkdir src; echo old >src/f; git add -A; git commit -qm first"


def run(box, text, *flags):
    """Returns what Deedbox and the command said."""
    result = box.run(text, *flags)
    assert result.returncode == 0, result.stderr
    return result.stderr


def undo(box, *flags):
    result = box.cli("undo", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(box, *flags):
    before, result = snapshot(box.project), box.cli("undo", *flags)
    assert (result.returncode, snapshot(box.project)) == (125, before), result.stdout
    return result.stderr


def runs(box):
    return re.findall(r"^\w{12}", undo(box, "--list"), re.M)


def read(box, path):
    return (box.project / path).read_text()
