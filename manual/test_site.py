"""The built site, in Chromium. Run it after `zensical build`."""

import re
import shutil

import pytest
from playwright import sync_api

import hiermodels as hm
from hiermodels.cli.program import ALIASES, app
from manual.fences import ROOT, SITE

PAGES = sorted(page.stem for page in (ROOT / "docs").glob("*.md"))
DRAWN = "images => images.filter(image => image.naturalWidth > 300).length"
OVERFLOWING = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"


@pytest.fixture(scope="module")
def opened():
    with sync_api.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()

        def open_page(name, width=1440):
            page.set_viewport_size({"width": width, "height": 900})
            page.goto((SITE / f"{name}.html").as_uri())
            return page

        yield open_page
        browser.close()


def test_the_home_page_shows_a_result_and_a_picture(opened):
    page = opened("index")
    assert "For each extra unit of day" in page.locator("pre.output").first.inner_text()
    assert page.locator("img.plot").evaluate_all(DRAWN) == 1


def test_the_tutorial_has_its_pictures_and_typeset_formulas(opened):
    page, source = opened("textbook"), (ROOT / "docs" / "textbook.md").read_text("utf-8")
    assert page.locator("img.plot").evaluate_all(DRAWN) == source.count("hm.plots.")
    assert page.locator("math").count() == source.count("```math") > 0
    assert "\\" not in "".join(page.locator("math").all_text_contents())
    above, below = (part.bounding_box() for part in page.locator("mfrac").first.locator("> *").all())
    assert above["y"] + above["height"] <= below["y"]


def test_the_gallery_draws_every_plot_and_leads_to_a_report(opened):
    page = opened("gallery")
    named = [re.search(r"hm\.plots\.(\w+)", own.get_attribute("alt"))[1] for own in page.locator("img.plot").all()]
    assert sorted(named) == sorted(hm.plots.__all__)
    assert page.locator("img.plot").evaluate_all(DRAWN) == len(named)
    page.locator("a.report").click()
    assert "No hospital clearly differs" in page.locator("li").first.inner_text()


def test_every_notebook_is_reachable(opened):
    links = opened("notebooks").locator("article ol a:not([download])").evaluate_all("links => links.map(a => a.href)")
    notebooks = sorted((ROOT / "notebooks").glob("*.ipynb"))
    assert links == [(SITE / "notebooks" / f"{own.stem}.html").as_uri() for own in notebooks]
    assert "hiermodels" in opened(f"notebooks/{notebooks[0].stem}").inner_text("body")


def test_every_command_shows_its_help(opened):
    folded = opened("command-line").locator("article details")
    names = folded.locator("summary code").all_inner_texts()
    assert set(names) == set(app).difference(app.help_flags, app.version_flags, *ALIASES.values())
    for name, text in zip(names, folded.locator("samp").all_text_contents(), strict=True):
        assert text.startswith(f"Usage: hiermodels {name}")


@pytest.mark.parametrize("name", PAGES)
def test_code_fits_a_desktop_and_the_page_a_phone(opened, name):
    assert opened(name).locator("article pre > code").evaluate_all(OVERFLOWING) == []
    assert opened(name, 390).evaluate("document.documentElement.scrollWidth") <= 390
