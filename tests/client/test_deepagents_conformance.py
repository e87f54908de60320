"""LangChain's own tests of a sandbox backend."""

import os
from unittest.mock import patch

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

from box import Box
from deedbox import Sandbox
from deedbox.adapters.deepagents import DeedboxBackend


class TestDeedboxBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        box = Box(tmp_path_factory.mktemp("conformance"))
        with patch.dict(os.environ, box.env, clear=True):
            sandbox = Sandbox(box.project)
        with sandbox:
            yield DeedboxBackend(sandbox)
        box.close()
