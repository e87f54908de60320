"""Path resolution, against the kernel's own."""

import os
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from deedboxd.host.kernel import AT_FDCWD
from deedboxd.warden.tripwires.paths import Paths
from deedboxd.warden.walls.calls.lookup import Lookup
from deedboxd.warden.walls.calls.view import View

names = st.sampled_from(["a", "b", "c", "file", "..", ".", ""])
relative = (
    st.lists(names, min_size=1, max_size=5).map("/".join).filter(lambda path: path[:1] not in ("", "/"))
)
# TOP stands for the tree's own absolute path, and FD for a descriptor of it.
paths = st.tuples(st.sampled_from(["", "", "TOP/", "/proc/self/fd/FD/", "/dev/fd/FD/"]), relative).map(
    "".join
)
links = st.dictionaries(st.sampled_from(["b", "c", "a/b", "a/c", "a/a/b"]), paths, max_size=5)


def outcome(work):
    try:
        return work()
    except OSError as error:
        return error.errno


@given(links, st.lists(st.tuples(paths, st.booleans()), min_size=1, max_size=10))
def test_a_path_leads_where_the_kernel_takes_it(links, questions):
    with tempfile.TemporaryDirectory() as scratch:
        top = os.path.realpath(scratch) + "/top"
        os.makedirs(top + "/a/a")
        os.mknod(top + "/file")
        folder, files = os.open(top, os.O_PATH), View(os.getpid())
        view = Paths(files)

        def spelt(path):
            return path.replace("TOP", top).replace("FD", str(folder))

        def by_kernel(path, follow):
            file = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW), dir_fd=folder)
            try:
                return os.readlink(f"/proc/self/fd/{file}")
            finally:
                os.close(file)

        def by_lookup(path, follow):
            with Lookup(files, os.getpid()) as lookup:
                place = lookup.target(folder, path, follow)
                os.stat(place.spelt or ".", dir_fd=place.descriptor, follow_symlinks=False)
                if place.slashed:
                    os.stat(place.path + "/")
                return place.path

        try:
            for name, target in links.items():
                os.symlink(spelt(target), f"{top}/{name}")
            for path, follow in questions:
                expected = outcome(lambda: by_kernel(spelt(path), follow))  # noqa: B023
                assert outcome(lambda: by_lookup(spelt(path), follow)) == expected  # noqa: B023
                if isinstance(expected, str):
                    assert view.locate(os.getpid(), folder, spelt(path), follow) == expected
                    assert view.locate(os.getpid(), AT_FDCWD, expected, False) == expected
        finally:
            os.close(folder)
            files.close()
