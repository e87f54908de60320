"""The daemon's side of undo: following journals, comparing, restoring and tidying.

Begin with `undoing`, which follows one undo from start to end, and `following`, which reads a live journal.

Trusts: the records that wardens wrote. It does not trust the project, which may have changed since.
Guarantees: an undo keeps whatever it displaces, follows no symlink, and moves nothing that a run could not.
"""
