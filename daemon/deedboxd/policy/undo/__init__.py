"""The pure parts of undo: the journal's format, what a journal adds up to, and patches."""
