"""The daemon's side of undo: following journals, comparing, restoring and tidying."""
