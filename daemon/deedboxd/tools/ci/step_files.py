"""Stand-ins, in the session's /tmp, for the files through which a step talks to the runner."""

import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import suppress

from deedboxd.config.runner_secrets import ACTED_ON
from deedboxd.host import kernel

# GitHub takes 1 MiB for a summary. The rest is left for Deedbox's part.
MAX_FILE_BYTES = 900 * 1024
_TEMP = "runner-temp"


class StepFiles:
    def __init__(self, scratch: str, run: str, outer: Mapping[str, str]) -> None:
        # Held open, since a session that ends with its run takes the path away.
        self._tmp = os.open(scratch + "/tmp", os.O_RDONLY | os.O_DIRECTORY)
        self._folder = "deedbox-step-" + run
        self.env: dict[str, str] = {}
        try:
            if outer.get("RUNNER_TEMP"):
                with suppress(FileExistsError):
                    os.mkdir(_TEMP, dir_fd=self._tmp)
                self.env["RUNNER_TEMP"] = "/tmp/" + _TEMP
            os.mkdir(self._folder, dir_fd=self._tmp)
            for name in filter(outer.get, (*ACTED_ON, "GITHUB_STEP_SUMMARY")):
                os.close(self._open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
                self.env[name] = f"/tmp/{self._folder}/{name}"
        except OSError:
            self.close()
            raise

    def read(self, name: str) -> bytes:
        """What the step wrote, up to a byte past the limit. A link or a pipe reads as nothing."""
        with suppress(OSError), open(self._open(name, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return file.read(MAX_FILE_BYTES + 1)
        return b""

    def close(self) -> None:
        with suppress(RecursionError):
            shutil.rmtree(self._folder, ignore_errors=True, dir_fd=self._tmp)
        os.close(self._tmp)

    def _open(self, name: str, flags: int, mode: int = 0) -> int:
        return kernel.open_real(f"{self._folder}/{name}", flags, root=self._tmp, mode=mode)
