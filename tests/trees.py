"""Everything about a tree that an undo must bring back, as a value that can be compared."""

import hashlib
import os
import stat


def snapshot(top):
    """By path: the mode, a digest or the link's text, the xattrs, and the first name of the same inode."""
    found, first_names = {}, {}

    def visit(path):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            found[path] = (status.st_mode, os.readlink(path))
            return
        # An ordinary user must open up what is locked, to look at it.
        needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
        is_locked = status.st_mode & needed != needed
        if is_locked:
            os.chmod(path, status.st_mode | needed)
        content = None
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                content = hashlib.file_digest(file, "md5").hexdigest()
        xattrs = {name: os.getxattr(path, name) for name in os.listxattr(path)}
        found[path] = (status.st_mode, content, xattrs, first_names.setdefault(status.st_ino, path))
        for name in sorted(os.listdir(path)) if stat.S_ISDIR(status.st_mode) else ():
            visit(f"{path}/{name}")
        if is_locked:
            os.chmod(path, status.st_mode)

    visit(str(top))
    return found
