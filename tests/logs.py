"""Writes runs into a log directly, for tests of what reads it."""

import time
from itertools import count

from deedboxd.policy.deeds import Deed, Outcome, RunRecord

_ticks = count()


def record(id, command="true", **fields):
    usual = {"session": "work", "time": time.time(), "cwd": "/p", "project": "/p", "mode": "enforce"}
    return RunRecord(id=id, command=command, **usual | fields)


def deed(target="/p/file", kind="write", **fields):
    return Deed(kind=kind, target=target, **{"time": time.time() + next(_ticks) / 1e6} | fields)


def push(**fields):
    usual = {
        "argv": ("git", "push", "origin"),
        "chain": ("bash", "make", "git"),
        "decision": "denied",
        "rule": "Bash(git push *)",
        "source": "/p/.claude/settings.json",
        "miss": "evaded",
    }
    return deed("/usr/bin/git", "exec", **usual | fields)


def store(log, id, deeds, command="true", status=0, **fields):
    log.begin(record(id, command, **fields))
    log.add(id, deeds)
    log.end(id, Outcome(status=status))
    log.release(id)


HOSTILE = (
    '</script><img src=x onerror="window.hit=1"><!--<script> $policy \\| ``` [a](http://b.test) **c** '
    "\x1b[2J\x9b\u202e\udcff\n# end"
)


def store_hostile(log):
    """A run with markup and terminal escapes in every field that a report shows."""
    text = HOSTILE
    deeds = [
        push(argv=(text,), chain=(text, text), rule=text, source=text, note=text),
        push(argv=("`a` | b",), miss=None, rule="*x* [y](z)"),
        deed(text, "rename", destination=text),
        deed(text, "connect"),
    ]
    store(log, "r", deeds, text, session=text, project=text)
