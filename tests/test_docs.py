"""The README shows what its example prints, and every link leads somewhere. Building the site runs the manual."""

import re
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = sorted((ROOT / "docs" / "reference").glob("*.md"))


def test_the_readme_shows_what_its_example_prints(capsys):
    code, shown = re.search(r"```python\n(.*?)```\s+```text\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL).groups()
    exec(code, {})
    plt.close("all")
    assert capsys.readouterr().out.split() == shown.split()


def test_examples_show_results_and_assert_nothing():
    assert [page.name for page in PAGES if re.search(r"^\s*assert ", page.read_text("utf-8"), re.MULTILINE)] == []


@pytest.mark.parametrize("page", PAGES + REFERENCE, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_site_s_menu_lists_every_page():
    menu = str(tomllib.loads((ROOT / "zensical.toml").read_text("utf-8"))["project"]["nav"])
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in PAGES[1:] + REFERENCE]
    assert sorted(re.findall(r"'([^']+\.md)'", menu)) == sorted(pages)
