"""Wardens, namespaces, the mount plan and bubblewrap."""
