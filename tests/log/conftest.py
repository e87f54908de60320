import pytest

from deedboxd.log.store import Log


@pytest.fixture
def log(box):
    """The log that the box's daemon reads. Only one of the two should write at a time."""
    log = Log(str(box.root / "deedbox/log.sqlite"))
    yield log
    log.close()
