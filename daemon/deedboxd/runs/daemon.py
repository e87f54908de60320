"""What the services share."""

import os
import threading

from deedbox.api.folders import Folders, own_path
from deedboxd.config.daemon_settings import SettingsFile
from deedboxd.host.opened_folders import OpenedFolders
from deedboxd.log.store import Log
from deedboxd.runs.approvals import Approvals
from deedboxd.runs.brief_grants import BriefGrants
from deedboxd.runs.sessions import Sessions
from deedboxd.runs.undo.records import Records
from deedboxd.runs.withheld import WithheldLately


class Daemon:
    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        # As the daemon was started, for remote callers' runs. From here on, neither the daemon nor any
        # library in it finds a program on that PATH, which may lead into a project.
        self.environment = dict(os.environ)
        os.environ["PATH"] = own_path()
        self.withheld = WithheldLately()
        self.settings = SettingsFile(folders.config)
        self.log = Log(folders.log, lambda: self.settings.read().log)
        self.records = Records(folders.state, lambda: self.settings.read().undo, self.log)
        self.opened = OpenedFolders(folders.state)
        self.opened.forget_removed()
        self.approvals = Approvals()
        self.brief_grants = BriefGrants()
        self.sessions = Sessions(folders.runtime, self.approvals)
        self.stopping = threading.Event()
        # What the TCP port is doing, for `deedbox daemon status`.
        self.remote = ""

    def close(self) -> None:
        self.sessions.close()
        self.log.close()
