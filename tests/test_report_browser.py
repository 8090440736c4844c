"""The report in Chromium, opened from a file."""

import shutil

import numpy as np
import pandas as pd
import pytest

import hiermodels as hm

playwright = pytest.importorskip("playwright.sync_api")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LABELS = [
    "Cambridgeshire",
    "<b>bold</b>",
    "</script><script>document.title = 'ran'</script>",
    "=1+1",
    "$x$",
    "007",
    'Zürich, "old" town',
    "The Royal Hospital of the county, north wing, surgical ward for children",
]


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test if the page raises an error, has something blocked, or asks for anything but its own file."""
    context, problems, requests = browser.new_context(viewport={"width": 1250, "height": 800}, offline=True), [], []
    tab = context.new_page()
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    assert not problems
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [tab.url]
    context.close()


@pytest.fixture(scope="module")
def wards():
    data = {
        "ward": LABELS,
        "deaths": [3, 0, 5, 12, 4, 9, 6, 110],
        "operations": [120, 0, 200, 290, 150, 100, 210, 1500],
    }
    return hm.beta_binomial(data, successes="deaths", trials="operations", group="ward").exact()


@pytest.fixture(scope="module")
def address(wards, tmp_path_factory):
    return wards.report(tmp_path_factory.mktemp("browser") / "wards.html").as_uri()


def column(page, number):
    return page.locator(f"#groups td:nth-child({number})").all_text_contents()


def press(page, name):
    page.locator("#groups button").get_by_text(name, exact=True).click()


def test_labels_stay_text_and_pictures_load(page, address):
    page.goto(address)
    assert column(page, 1) == LABELS
    assert page.title() == "deaths, by ward"
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 5


def test_sorts_by_value_both_ways(page, address):
    page.goto(address)
    press(page, "deaths")
    assert column(page, 2) == ["110", "12", "9", "6", "5", "4", "3", "0"]
    assert column(page, 1)[0] == LABELS[-1]
    press(page, "deaths")
    assert column(page, 2) == ["0", "3", "4", "5", "6", "9", "12", "110"]
    press(page, "rank")
    assert column(page, 9) == sorted(column(page, 9))


def test_missing_values_sort_last_both_ways(page, address):
    page.goto(address)
    for _ in range(2):
        press(page, "observed")
        assert column(page, 4)[-1] == "-"


def test_download_holds_no_formula(page, address, wards):
    page.goto(address)
    with page.expect_download() as download:
        press(page, "Download CSV")
    table = pd.read_csv(download.value.path())
    assert table["ward"].tolist() == [label.replace("=1+1", "'=1+1") for label in LABELS]
    np.testing.assert_allclose(table[["observed", "median"]], wards.groups()[["observed", "median"]], rtol=1e-3)


def test_tables_fit_a_wide_window(page, address):
    page.goto(address)
    assert not page.evaluate("[...document.querySelectorAll('.scroll')].some((e) => e.scrollWidth > e.clientWidth)")


def test_narrow_window_scrolls_only_the_tables_and_breaks_no_word(page, address):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(address)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    heights = [page.locator("#groups td span", has_text=text).first.bounding_box()["height"] for text in LABELS[::4]]
    assert heights[0] == heights[1]


def test_twenty_thousand_groups_can_be_paged_sorted_and_searched(page, tmp_path):
    counts = np.random.default_rng(0).negative_binomial(5, 0.5, 20_000)
    counts[12_345] = 60
    labels = [f"unit {i}" for i in range(20_000)]
    path = hm.gamma_poisson(events=counts, group=labels).exact().report(tmp_path / "many.html")
    assert path.stat().st_size < 5e6
    page.goto(path.as_uri())
    assert column(page, 1) == labels[:50]
    press(page, "Next")
    assert column(page, 1) == labels[50:100]
    assert page.get_by_role("status").text_content() == "51 to 100 of 20,000"
    press(page, "median")
    assert column(page, 1)[0] == "unit 12345"
    page.get_by_role("searchbox").fill("UNIT 19999")
    assert column(page, 1) == ["unit 19999"]
