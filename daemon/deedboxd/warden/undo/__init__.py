"""The warden's side of undo and of the log of changes. The record itself is written by `host.undo`.

Trusts: the file wall, to announce each change with its real path.
Guarantees: no change reaches the host before its line is in the journal.
"""
