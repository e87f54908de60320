"""The warden's side of undo and of the log of changes. The record itself is written by `host.undo`."""
