import os

import pytest


@pytest.fixture
def as_user(box, monkeypatch):
    """This process stands in the box's project, with the box's variables alone."""
    for name in os.environ.keys() - box.env.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(box.project)


def pytest_collection_modifyitems(config, items):
    """A class that inherits a library's tests names those that the library itself no longer passes."""
    outdated = [item for item in items if item.name in getattr(item.cls, "OUTDATED", ())]
    config.hook.pytest_deselected(items=outdated)
    items[:] = [item for item in items if item not in outdated]
