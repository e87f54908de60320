"""Keeps the OTLP export going for as long as daemon.toml asks for it."""

import logging
import threading
from typing import TYPE_CHECKING

from msgspec.structs import replace

from deedboxd.config.daemon_settings import OtlpSettings, SettingsFile
from deedboxd.errors import Refusal
from deedboxd.log.store import Log

if TYPE_CHECKING:
    from deedboxd.log.otlp import Exporter

_PAUSE_SECONDS = 1
_LONGEST_PAUSE_SECONDS = 30


class Shipping:
    def __init__(self, log: Log, settings: SettingsFile, stopping: threading.Event) -> None:
        self._log = log
        self._settings = settings
        self._stopping = stopping
        self._exporter: Exporter | None = None
        self._wanted = False
        # Why deeds are not getting out, for `deedbox log` to pass on.
        self.fault = ""

    def start(self) -> None:
        threading.Thread(target=self._work, name="otlp", daemon=True).start()

    def _work(self) -> None:
        pause = 0
        while not self._stopping.wait(pause):
            try:
                if exporter := self._current(self._settings.read().otlp):
                    exporter.send_all(self._stopping)
                pause, self.fault = _PAUSE_SECONDS, ""
                if exporter and exporter.rejected:
                    self.fault = (
                        f"the OTLP receiver rejected {exporter.rejected} deeds. Only the log has them"
                    )
            # Whatever the library or the network raises, the deeds are still in the log for the next try.
            except Exception as error:
                pause = min(2 * pause or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                fault = f"deeds are waiting to be exported: {error}"
                if self._wanted and fault != self.fault:
                    logging.warning("%s", fault)
                    self.fault = fault

    def _current(self, settings: OtlpSettings | None) -> "Exporter | None":
        self._wanted = settings is not None
        if settings and settings.ca_file:
            settings = replace(settings, ca_file=self._settings.locate(settings.ca_file))
        if self._exporter and self._exporter.settings != settings:
            self._exporter.close()
            self._exporter = None
        if settings and not self._exporter:
            try:
                from deedboxd.log.otlp import Exporter
            except ImportError as error:
                raise Refusal(f"[otlp] needs Deedbox installed with its `otlp` extra ({error})") from None
            self._exporter = Exporter(self._log, settings)
        return self._exporter
