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
