"""LangChain's own tests of a sandbox backend."""

import os
from pathlib import Path
from unittest.mock import patch

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests

from box import Box
from deedbox import Sandbox
from deedbox.adapters.deepagents import DeedboxBackend


class TestDeedboxBackend(SandboxIntegrationTests):
    # deepagents' own glob now gives only files, by their whole paths, and its write replaces a file.
    OUTDATED = (
        "test_glob",
        "test_glob_basic_pattern",
        "test_glob_hidden_files_explicitly",
        "test_glob_with_character_class",
        "test_glob_with_directories",
        "test_glob_with_question_mark",
        "test_write_existing_file_fails",
    )

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        box = Box(tmp_path_factory.mktemp("conformance"))
        with patch.dict(os.environ, box.env, clear=True):
            sandbox = Sandbox(box.project)
        with sandbox:
            yield DeedboxBackend(sandbox)
        box.close()


def test_the_outdated_ones_fail_without_deedbox_too(box):
    class Plain(BaseSandbox):
        id, download_files = "plain", None

        def execute(self, command, *, timeout=None):
            done = box.call(["bash", "-c", command])
            return ExecuteResponse(done.stdout + done.stderr, done.returncode)

        def upload_files(self, files):
            for path, content in files:
                Path(path).write_bytes(content)
            return [FileUploadResponse(path) for path, _ in files]

    tests = TestDeedboxBackend()
    tests.test_glob_no_matches(Plain(), str(box.project / "control"))
    for name in tests.OUTDATED:
        (box.project / name).mkdir()
        with pytest.raises(AssertionError):
            getattr(tests, name)(Plain(), str(box.project / name))
