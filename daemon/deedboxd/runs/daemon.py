"""What the services share."""

import threading

from deedbox.api.folders import Folders
from deedboxd.config.daemon_settings import SettingsFile
from deedboxd.log.store import Log
from deedboxd.runs.approvals import Approvals
from deedboxd.runs.sessions import Sessions


class Daemon:
    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.settings = SettingsFile(folders.config)
        self.log = Log(folders.log, lambda: self.settings.read().log)
        self.approvals = Approvals()
        self.sessions = Sessions(folders.runtime, self.approvals)
        self.stopping = threading.Event()
        # What the TCP port is doing, for `deedbox daemon status`.
        self.remote = ""

    def close(self) -> None:
        self.sessions.close()
        self.log.close()
