"""Undo's store on disk, and the writing of a record in it."""
