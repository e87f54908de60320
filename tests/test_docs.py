"""The manual's links lead somewhere, and the tests that it names exist."""

import re

import pytest

from box import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_each_wall_of_the_threat_model_names_tests_that_exist():
    suite = "".join(path.read_text() for path in (REPOSITORY / "tests").rglob("test_*.py"))
    walls = (REPOSITORY / "docs/threat-model.md").read_text().partition("## Walls")[2].partition("## ")[0]
    rows = [line for line in walls.splitlines() if line.startswith("| ")][1:]
    assert rows
    for row in rows:
        names = re.findall(r"`(test_\w+)`", row)
        assert names and all(f"def {name}(" in suite for name in names), row


def test_the_auditors_page_lists_exactly_the_files_of_the_walls():
    page = (REPOSITORY / "docs/audit.md").read_text()
    listed = re.findall(r"^\| \[.*?\]\(\.\./(daemon/deedboxd/warden/walls/.*?)\)", page, re.M)
    files = (REPOSITORY / "daemon/deedboxd/warden/walls").rglob("*.py")
    assert sorted(listed) == sorted(str(file.relative_to(REPOSITORY)) for file in files), (
        "run scripts/audit-sizes"
    )
