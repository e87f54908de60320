"""The log of runs and deeds: one SQLite file, and its export over OTLP.

Begin with `store`, which writes, and `reader`. `entries` is the format, and `chain` makes edits show.

Trusts: SQLite, and that no run can reach the file. Every command, path and host in it is hostile text.
Guarantees: what a call stored survives the daemon's death, and is masked first. An entry that is changed
or removed breaks the hash chain. The chain has no key, so only a head that was kept elsewhere shows that
all of it was rewritten.
"""
