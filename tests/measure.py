"""Measures which lines this process runs. scripts/coverage has every Python process start with it."""

from pathlib import Path

import coverage

root = Path(__file__).parent.parent
if not coverage.Coverage.current():
    coverage.Coverage(root / ".coverage", config_file=root / "pyproject.toml", auto_data=True).start()
