import pytest

from deedboxd.errors import Refusal
from deedboxd.policy.safe_diff import safe_diff
from deedboxd.tools.allow.offers import Offers
from scratch_user import standing
from tools.allow.test_allow import allow, at_terminal


def plant(box, text):
    box.run(f"printf '{text}' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit")


def test_a_held_hook_is_listed_shown_and_applied_or_dropped(box):
    box.host("git init -q")
    hook = box.project / ".git/hooks/pre-commit"
    plant(box, r"first\033[2K\n")
    assert str(hook) in allow(box, "--list")
    allow(box, ".")
    assert r"+first\x1b[2K" in at_terminal(box, b"n", ".git/hooks") and not hook.exists()
    assert r"+first\x1b[2K" in allow(box, ".git/hooks")
    assert hook.read_text() == "first\x1b[2K\n" and hook.stat().st_mode & 0o100
    plant(box, "second")
    allow(box, "--revoke", hook)
    assert box.run(f"cat {hook}").stdout == hook.read_text() == "first\x1b[2K\n"
    plant(box, "third")
    allow(box, input="y\n")
    assert hook.read_text() == "third" and str(hook) not in allow(box, "--list")


def test_only_what_was_shown_is_applied(box):
    box.host("git init -q")
    plant(box, "harmless")
    offers = Offers(*standing(box))
    shown = offers.for_word(".git/hooks")
    plant(box, "harmful")
    with pytest.raises(Refusal, match="changed since it was shown"):
        offers.held.apply(shown.held)
    assert not (box.project / ".git/hooks/pre-commit").exists()


def test_no_content_can_hide_a_line_or_pass_for_a_heading():
    lines = safe_diff("/a\nb", b"same\n", b"same\nevil\rfine\n/c: removed\n\xff\xe2\x80\xae", 0o100755)
    assert lines == [
        r"/a\nb: changed, mode 755",
        "@@ -1 +1,4 @@",
        " same",
        r"+evil\rfine",
        "+/c: removed",
        r"+\xff\u202e (no newline at the end)",
    ]
