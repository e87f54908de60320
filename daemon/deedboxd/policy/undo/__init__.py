"""The pure parts of undo: the journal's format, what a journal adds up to, and patches.

Trusts: that a journal's lines come in the order of their changes. It does not trust git's index.
Guarantees: it does no I/O, and a journal that was cut short reads up to its last whole line.
"""
