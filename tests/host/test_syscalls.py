import pyseccomp
import pytest

from deedboxd.host.syscalls import TABLES
from deedboxd.warden.walls.calls import seccomp

# From this number on, every architecture has the same table.
FIRST_SHARED = 424


@pytest.mark.parametrize(("machine", "arch"), [("x86_64", "X86_64"), ("aarch64", "AARCH64")])
def test_the_tables_agree_with_libseccomp(machine, arch):
    for name, number in TABLES["x86_64"].items():
        if number >= FIRST_SHARED:
            assert TABLES[machine][name] == number
        known = pyseccomp.resolve_syscall(getattr(pyseccomp.Arch, arch), name) if number < 452 else number
        assert TABLES[machine].get(name) == (known if known >= 0 else None), name


def test_watching_reads_is_another_filter():
    assert seccomp.program(True) != seccomp.program(False)
