"""A fingerprint of a folder, to show that nothing in it changed."""

import os


def snapshot(*folders):
    found = {}
    for folder in folders:
        for path in (folder, *folder.rglob("*")):
            status = path.lstat()
            content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[path] = (status.st_mode, status.st_mtime_ns, status.st_ctime_ns, content)
    return found
