import os
import sys

import pytest
from hypothesis import settings

import isolate
from box import Box
from deedboxd.log.store import Log

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only fast tests, which use no daemon or agent")


def pytest_collection_modifyitems(config, items):
    """Only a Box starts a daemon. A test has one from the `box` fixture, or its module makes its own."""
    if config.getoption("--quick"):
        slow = {item for item in items if "box" in item.fixturenames or hasattr(item.module, "Box")}
        slow |= {item for item in items if "real_agent" in item.name or item.get_closest_marker("slow")}
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if isolate.MARK not in os.environ:
        isolate.restart([sys.executable, "-m", "pytest", *config.invocation_params.args])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"A skipped test proves nothing, so it fails: {report.longrepr}"
    return report


@pytest.fixture
def box(tmp_path):
    box = Box(tmp_path)
    yield box
    box.close()


@pytest.fixture
def log(box):
    """The log that the box's daemon reads. Only one of the two should write at a time."""
    log = Log(str(box.root / "deedbox/log.sqlite"))
    yield log
    log.close()
