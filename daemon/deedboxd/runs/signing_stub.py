"""What git starts in place of ssh-keygen or gpg, inside a run that may sign. It runs with the run's rights.

It sends the commit to the daemon, and passes the answer on as the real program would give it. Its text is
placed in the sandbox, so it imports nothing of Deedbox.
"""

import json
import os
import socket
import sys

SOCKET = "/dev/deedbox-signing"


def main() -> int:
    words = sys.argv[1:]
    is_ssh = words[:1] == ["-Y"]
    if words[:2] != ["-Y", "sign"] and "-bsau" not in words:  # verifying needs no private key
        program = "ssh-keygen" if is_ssh else "gpg"
        os.execvp(program, [program, *words])
    with open(words[-1] if is_ssh else 0, "rb") as source, socket.socket(socket.AF_UNIX) as daemon:
        daemon.connect(SOCKET)
        daemon.sendall(source.read())
        daemon.shutdown(socket.SHUT_WR)
        answer = json.load(daemon.makefile())
    sys.stderr.write(answer["messages"])
    if answer["signature"]:
        with open(words[-1] + ".sig" if is_ssh else 1, "w") as target:
            target.write(answer["signature"])
    return 0 if answer["signature"] else 1


if __name__ == "__main__":
    sys.exit(main())
