"""For the modules that have yet to import these from `deedbox.api.errors`."""

from deedbox.api.errors import DaemonGone, DeedboxError

__all__ = ["DaemonGone", "DeedboxError"]
