import shutil

import pytest
from report.synthetic import changed, finalist, rival, row, sweep

from explorer.report.page import render

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")

MARKUP = "</script></pre><img src=x onerror=\"document.title='run'\"> $a^2$ | {{ 7 }} 行"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. The test fails if that page logs anything, throws or makes a request."""
    path, complaints, pages = tmp_path / "report.html", [], []

    def open_page(rows, **options):
        path.write_text(render(rows), encoding="utf-8")
        page = browser.new_page(**options)
        pages.append(page)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: request.url == path.as_uri() or complaints.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


def column(page, name):
    index = page.locator(".trials th").all_text_contents().index(name)
    return page.locator(f".trials td:nth-child({index + 1})").all_text_contents()


def test_the_table_sorts_and_filters(show):
    rows = sweep(100)
    trials = [each for each in rows if each.phase == "search"]
    page = show(rows)
    assert column(page, "time_us") == [f"{time:.2f}" for time in sorted(filter(None, (t.time_us for t in trials)))[:10]]

    page.get_by_role("button", name="Show more").click()
    sizes = sorted(each.config.params["block_size"] for each in trials)
    for expected in sizes, sizes[::-1]:
        page.get_by_role("button", name="block_size").click()
        assert column(page, "block_size") == list(map(str, expected))

    filters = {
        "split": lambda each: each.variant == "split",
        "STATUS=wrong": lambda each: each.status == "wrong",
        "static assertion": lambda each: each.status == "compile_error",
        "unroll=1": lambda each: each.config.params["unroll"] == 1,
        "streaming=True registers < 40": lambda each: each.config.params["streaming"] and (each.registers or 99) < 40,
    }
    for text, keeps in filters.items():
        page.get_by_role("searchbox").fill(text)
        assert sorted(map(int, column(page, "trial"))) == [n for n, each in enumerate(trials, 1) if keeps(each)] != []
    page.get_by_role("searchbox").fill("([")
    assert page.get_by_role("status").text_content() == "Showing 0 of 0 that match, from 100."


def test_the_overview_opens_a_case_and_copies_as_markdown(show):
    page = show(sweep(20, columns=64) + sweep(20, columns=512), permissions=["clipboard-read", "clipboard-write"])
    assert not page.locator("#case-2 .trials").is_visible()
    page.get_by_role("link", name="columns=512").first.click()
    assert page.locator("#case-2 .trials").is_visible()
    page.get_by_role("button", name="Copy as Markdown").click()
    lines = page.evaluate("navigator.clipboard.readText()").splitlines()
    assert lines[0] == "| case | winner | time | vs torch.amin | vs torch.compile | vs default | of floor |"
    assert lines[3].startswith("| row_min rows=128 columns=512 float32 | folded(block_size=")


def test_names_and_messages_stay_text(show):
    named = {"variant": MARKUP, "problem": MARKUP, "device": MARKUP, "warnings": [MARKUP]}
    rows = [row(params={MARKUP: f"{MARKUP}{n % 2}", "n": n}, time_us=10.0 + 9 * (n % 2), **named) for n in range(20)]
    named["params"] = {MARKUP: MARKUP, "n": 20}  # other parameters would make it a newer version of the variant
    rows += [row(status="compile_error", message=f"{MARKUP}\n{MARKUP}", **named)]
    rows += [finalist(10.0, extra={"command": MARKUP}, **named), rival(MARKUP, 20.0, problem=MARKUP, device=MARKUP)]
    page = show(rows + changed(rows, dtype="float16"))
    assert page.locator("img").count() == 0
    assert page.title() == f"{MARKUP} · explorer"
    assert page.locator(".failure pre").first.text_content() == f"{MARKUP}\n{MARKUP}"
    assert page.locator(".importance code").first.text_content() == MARKUP
    assert column(page, "variant")[0] == MARKUP
    assert r"\<img src=x" in page.locator("#markdown").text_content()


def test_a_phone_needs_no_sideways_scrolling_and_charts_follow_the_theme(show):
    long = [row(variant="a_variant_with_a_name_" * 4, params={"flags": "--a-long-flag" * 9}, time_us=90.0, columns=64)]
    page = show(long + sweep(60, columns=64) + sweep(20), viewport={"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    tick_colour = "getComputedStyle(document.querySelector('svg text')).fill"
    assert page.evaluate(tick_colour) == "rgb(98, 107, 122)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(tick_colour) == "rgb(152, 162, 179)"
