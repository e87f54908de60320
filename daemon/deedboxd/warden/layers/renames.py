"""Lets a run rename a folder in an overlay, as it could on a plain disk. It follows no symlink."""

import errno
import os
import posixpath
import secrets
import stat
from contextlib import ExitStack, suppress

from deedboxd.host import kernel


def make_renamable(root: int, path: str) -> None:
    """An overlay cannot rename a folder of its lower layer, so this rebuilds the folder in the upper one."""
    folder, name = posixpath.split(path)
    spare = f".deedbox-{secrets.token_hex(4)}"
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, parent := kernel.open_real(folder, root=root))
        if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            _move(parent, name, parent, spare)
            os.rename(spare, name, src_dir_fd=parent, dst_dir_fd=parent)


def _move(source: int, name: str, target: int, new_name: str) -> None:
    """Moves all of it, or puts back what it had moved."""
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    with ExitStack() as stack:
        stack.callback(os.close, old := os.open(name, flags, dir_fd=source))
        os.mkdir(new_name, dir_fd=target)
        stack.callback(os.close, new := os.open(new_name, flags, dir_fd=target))
        try:
            for each in os.listdir(old):
                _move(old, each, new, each)
            os.chmod(new, stat.S_IMODE(os.stat(old).st_mode))
            os.rmdir(name, dir_fd=source)
        except (OSError, RecursionError) as error:
            for each in os.listdir(new):
                os.rename(each, each, src_dir_fd=new, dst_dir_fd=old)
            os.rmdir(new_name, dir_fd=target)
            raise OSError(errno.EXDEV, "the folder cannot be rebuilt") from error
