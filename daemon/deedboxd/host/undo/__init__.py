"""Undo's store on disk, and the writing of a record in it.

Trusts: the store's folder, which no run can reach. It does not trust any path in a project.
Guarantees: it follows no symlink, and a change is written down, with what it destroys, before it is made.
"""
