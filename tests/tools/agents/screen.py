"""Drives interactive Claude Code in a tmux server of the test's own, against the scripted model."""

import json
import os
import shutil
import time
from contextlib import contextmanager

from box import wait_for
from tools.agents.harness import PROGRAMS, shell_call
from tools.agents.model import Model

PROMPT = "Do you want to proceed?"
KEY = "made-up-key-for-the-scripted-model"


class Screen:
    def __init__(self, box, model):
        self.box, self.model = box, model

    def tmux(self, *words, **options):
        return self.box.call(["tmux", "-S", self.box.root / "tmux", "-f", "/dev/null", *words], **options)

    def text(self):
        return " ".join(self.tmux("capture-pane", "-pJ").stdout.split())

    def wait(self, words):
        try:
            wait_for(lambda: words in self.text(), 90)
        except AssertionError:
            raise AssertionError(f"{words!r} never showed in: {self.text()}") from None
        return self.text()

    def say(self, words, *steps):
        """Types a line, to which the model answers with these commands."""
        self.model.calls = [shell_call("claude", step) for step in steps]
        self.tmux("send-keys", "-l", words)
        self.wait(words)
        self.tmux("send-keys", "Enter")

    def say_next(self, words, *steps):
        """Says one more thing in a conversation whose commands have all been answered."""
        self.say(words, *["true"] * len(self.model.calls), *steps)

    def answer(self, key):
        """Presses a key until the prompt has gone, since a prompt ignores keys for its first moments.

        A spare press could answer the next prompt, so a script holds one prompt at most.
        """
        self.wait(PROMPT)

        def is_answered():
            self.tmux("send-keys", key)
            time.sleep(0.5)
            return PROMPT not in self.text()

        wait_for(is_answered, 90)


@contextmanager
def interactive_claude(box, *flags):
    assert "DEEDBOX_TESTS_ISOLATED" in os.environ, "run this under tests/isolate.py"
    state = {
        "hasCompletedOnboarding": True,
        "bypassPermissionsModeAccepted": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
        "projects": {str(box.project): {"hasTrustDialogAccepted": True}},
    }
    box.write(box.home / ".claude.json", json.dumps(state))
    (box.root / "agent-tmp").mkdir(exist_ok=True)
    with Model([]) as model:
        screen = Screen(box, model)
        env = {
            "TMPDIR": str(box.root / "agent-tmp"),
            "SHELL": "/bin/bash",
            "PATH": f"{box.env['PATH']}:{os.path.dirname(shutil.which('node'))}",
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        screen.tmux("new-session", "-d", "-x", "250", "-y", "80", PROGRAMS / "claude", *flags, env=env)
        try:
            screen.wait("Claude Code")
            yield screen
        finally:
            screen.tmux("kill-server")
