"""The report in Chromium, opened from a file."""

import re
import shutil
import subprocess
from functools import cache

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
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {tab.url}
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


def column(page, name):
    """The cells under a heading of the first table."""
    table = page.locator("#groups .long").first
    return table.locator(f"td:nth-child({table.locator('th').all_text_contents().index(name) + 1})").all_text_contents()


def press(page, name):
    page.locator("#groups").get_by_role("button", name=re.compile(f"^{re.escape(name)}")).first.click()


def search(page):
    return page.get_by_role("searchbox").first


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download CSV")
    return download.value.suggested_filename, pd.read_csv(download.value.path(), dtype={0: str})


def test_labels_stay_text_and_pictures_load(page, address):
    page.goto(address)
    assert column(page, "ward") == LABELS
    assert page.title() == "deaths, by ward"
    assert page.evaluate("[...document.images].map((image) => image.naturalWidth > 0)") == [True] * 5


def test_sorts_by_value_both_ways_with_missing_values_last(page, address):
    page.goto(address)
    press(page, "deaths")
    assert column(page, "deaths") == ["110", "12", "9", "6", "5", "4", "3", "0"]
    assert column(page, "ward")[0] == LABELS[-1]
    press(page, "deaths")
    assert column(page, "deaths") == ["0", "3", "4", "5", "6", "9", "12", "110"]
    press(page, "rank")
    assert column(page, "rank") == [*sorted(column(page, "rank")[:-1]), "-"]
    for _ in range(2):
        press(page, "observed")
        assert column(page, "observed")[-1] == "-"


def test_download_says_what_it_holds_and_has_no_formula(page, wards, tmp_path):
    page.goto(wards.report(tmp_path / "wards.html", 0.9, scale=1000).as_uri())
    (name, table), what = downloaded(page), "rate of deaths (per 1,000 operations)"
    assert name == "rate-of-deaths-per-1-000-operations-by-ward.csv"
    assert table["ward"].tolist() == [label.replace("=1+1", "'=1+1") for label in LABELS]
    headings = {"median": "estimate", "observed": "observed"} | {
        side: f"{side} limit of 90% interval" for side in ("lower", "upper")
    }
    found = table[[f"{heading}: {what}" for heading in headings.values()]]
    np.testing.assert_allclose(found, wards.groups(prob=0.9, scale=1000)[list(headings)], atol=0.051)


def test_twenty_thousand_groups_can_be_paged_sorted_searched_and_printed(page, tmp_path):
    counts = np.random.default_rng(0).negative_binomial(5, 0.5, 20_000)
    counts[12_345] = 60
    labels = [f"unit {i}" for i in range(20_000)]
    path = hm.gamma_poisson(events=counts, group=labels).exact().report(tmp_path / "many.html")
    assert path.stat().st_size < 5e6
    page.goto(path.as_uri())
    assert column(page, "group") == labels[:50]
    press(page, "Next")
    assert column(page, "group") == labels[50:100]
    assert page.get_by_role("status").text_content() == "51 to 100 of 20,000"
    press(page, "Last")
    assert column(page, "group") == labels[-50:]
    frame = page.locator(".long")
    frame.evaluate("(frame) => { frame.scrollTop = 400 }")
    assert frame.evaluate("(frame) => frame.scrollTop") == 400
    assert frame.locator("th").nth(2).bounding_box()["y"] == pytest.approx(frame.bounding_box()["y"], abs=1)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".sheet p").first.text_content().startswith("5,000 of 20,000 rows. For the rest, download")
    press(page, "estimate")
    assert column(page, "group")[0] == "unit 12345"
    search(page).fill("UNIT 19999")
    assert column(page, "group") == ["unit 19999"]


# Each kind of report has 60 sites, which is more than one page.
SITES = ["St Mary’s", "Zürich", "Cambridgeshire and Peterborough", *map(str, range(3, 59)), "90"]


def simulated(kind):
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"site": SITES, "dose": rng.uniform(0, 10, 60), "true": rng.normal(0, 0.4, 60)})
    if kind in ("rates", "covariates"):
        sites["operations"] = rng.integers(200, 30_000, 60)
        sites["deaths"] = rng.poisson(sites["operations"] * np.exp(sites["true"] - 5))
        if kind == "rates":
            return hm.beta_binomial(sites, successes="deaths", trials="operations", group="site")
        return hm.gamma_poisson(sites, events="deaths", exposure="operations", group="site", covariates=["dose"])
    if kind == "meta-analysis":
        studies = sites.assign(log_rr=rng.normal(sites["true"], 0.3), se=0.3)
        return hm.normal_normal(studies, estimate="log_rr", se="se", group="site")
    rows = sites.merge(pd.DataFrame({"day": range(4)}), how="cross")
    rows["weight"] = rng.normal(1000 + 300 * rows["true"] + rows["day"] * rows["dose"], 5)
    if kind == "growth":
        return hm.linear_growth(rows, value="weight", time="day", group="site", correlated=False)
    return hm.multilevel(rows, "weight ~ day + (1 | site)")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    @cache
    def write(kind):
        scale = "exp" if kind == "meta-analysis" else None
        posterior = simulated(kind).fit(seed=1) if kind == "covariates" else simulated(kind).exact()
        return posterior.report(tmp_path_factory.mktemp("kinds") / "report.html", scale=scale).as_uri()

    return write


@pytest.fixture(params=["rates", "covariates", "meta-analysis", "growth", "multilevel"])
def report(request, reports, page):
    page.goto(reports(request.param))
    return page


def test_printing_keeps_every_row_and_column(report):
    # The width of A4 inside its margins.
    report.set_viewport_size({"width": 688, "height": 1000})
    headings = report.locator(".long").first.locator("th").all_text_contents()
    report.emulate_media(media="print")
    sheet = report.locator(".sheet").first
    playwright.expect(sheet.locator("table").first).to_be_visible()
    assert set(sheet.locator("th").all_text_contents()) == set(headings)
    assert all(table.locator("td:first-child").all_text_contents() == SITES for table in sheet.locator("table").all())
    edges = report.evaluate("[...document.querySelectorAll('table, img')].map((e) => e.getBoundingClientRect().right)")
    assert 300 < max(edges) <= 688


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="needs pdftotext on the PATH")
def test_a_pdf_has_the_last_row_and_column_and_states_any_filter(page, reports, tmp_path):
    def printed():
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout

    page.goto(reports("rates"))
    assert re.search(r"^ *90 .*\d no$", re.sub(" +", " ", printed()), re.M)
    search(page).fill("zurich")
    assert "1 of 60 rows. Only those that match" in printed()


def test_after_back_the_search_the_table_and_the_download_agree(report):
    search(report).fill("5")
    press(report, "estimate")
    before = column(report, "site")
    report.goto("about:blank")
    report.go_back()
    assert search(report).input_value() == "5"
    assert column(report, "site") == before == downloaded(report)[1]["site"].tolist()
    assert set(before) == {site for site in SITES if site.startswith("5")}


def test_search_forgives_what_a_reader_would_not_notice(report):
    for typed, found in {"st mary's ": "St Mary’s", " ZURICH": "Zürich", "site  9": "9", "site zür": "Zürich"}.items():
        search(report).fill(typed)
        assert column(report, "site") == [found]
    search(report).fill("nowhere")
    assert report.get_by_role("status").first.text_content() == "No site matches “nowhere”."


@pytest.mark.parametrize("width", [390, 1100])
def test_the_estimate_its_interval_and_the_verdict_show_without_scrolling(report, width):
    report.set_viewport_size({"width": width, "height": 800})
    assert report.evaluate("document.documentElement.scrollWidth") == width
    for frame in report.locator(".long").all():
        assert frame.locator("th").all_text_contents()[1:4] == ["estimate", "95% interval", "verdict"]
        verdict, box = frame.locator("th").nth(3).bounding_box(), frame.bounding_box()
        assert verdict["x"] + verdict["width"] <= box["x"] + box["width"]
    small = report.locator("img").first.bounding_box()["width"]
    report.get_by_role("button", name="Enlarge").first.click()
    assert report.locator("img").first.bounding_box()["width"] > max(small, 800)
    assert report.evaluate("document.documentElement.scrollWidth") == width


FOCUS_SHOWS = """() => {
    const focused = document.activeElement, box = focused.getBoundingClientRect();
    const points = [box.left + 3, box.right - 3].map((x) => document.elementFromPoint(x, (box.top + box.bottom) / 2));
    return points.every((point) => focused.contains(point)) && getComputedStyle(focused).outlineStyle !== "none";
}"""


def test_keyboard_focus_is_never_hidden_or_dropped(report):
    report.set_viewport_size({"width": 390, "height": 800})
    report.get_by_role("button", name="Next").first.focus()
    for _ in range(2):
        report.keyboard.press("Enter")
        assert report.evaluate("document.activeElement.textContent") == "Next"
    assert column(report, "site") == SITES[50:]
    headings = report.locator(".long").first.locator("th button")
    headings.first.focus()
    for key in "Tab", "Shift+Tab":
        for _ in range(headings.count() - 1):
            report.keyboard.press(key)
            assert report.evaluate(FOCUS_SHOWS), report.evaluate("document.activeElement.textContent")
    report.keyboard.press("Enter")
    assert column(report, "site")[0] == "3"
    assert report.evaluate("document.activeElement.textContent") == "site"


def test_search_takes_words_in_any_order_and_finds_verdicts(page, tmp_path):
    places = ["Florida / Sarasota", "Florida / Lee", "Kansas / Ford", "Arkansas / Lee", "test-284", "Ohio / Knox"]
    exact = hm.normal_normal(estimate=[0, 0, 0, 0, 0, 9], se=[0.1] * 6, group=places).exact()
    page.goto(exact.report(tmp_path / "places.html").as_uri())
    for typed, row in {"Sarasota, Florida": 0, "Kansas": 2, "test 284": 4, "higher": 5}.items():
        search(page).fill(typed)
        assert page.locator("#groups .screen tbody td:first-child").all_inner_texts() == [places[row]]
