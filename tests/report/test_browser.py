"""Uses the page as a reader would, with a mouse on a desktop and with a finger on a phone."""

import json
import re
import shutil
from pathlib import Path

import pytest
from report.reader import SCREENS, column, copied_markdown, is_in_view, numbers_of, shown_trials, text_of, touch
from report.synthetic import changed, finalist, rival, row, search, shapes, store, sweep
from typer.testing import CliRunner

import explorer
from explorer.cli.app import app
from explorer.report.page import render

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")

MARKUP = "</script></pre><img src=x onerror=\"document.title='run'\"> $a^2$ | {{ 7 }} 行"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module", params=SCREENS)
def tab(request, browser):
    options = {"permissions": ["clipboard-read", "clipboard-write"], **SCREENS[request.param]}
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(10_000)
        yield page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page. The test fails if that page logs anything, throws, makes a request or scrolls sideways."""
    path, complaints = tmp_path / "report.html", []
    listeners = {
        "console": lambda message: complaints.append(message.text),
        "pageerror": lambda error: complaints.append(error),
        "request": lambda request: request.url.startswith(path.as_uri()) or complaints.append(request.url),
    }

    def open_page(rows_or_file, anchor=""):
        is_file = isinstance(rows_or_file, Path)
        path.write_bytes(rows_or_file.read_bytes() if is_file else render(rows_or_file).encode())
        tab.goto(path.as_uri() + anchor)
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert complaints == []
    assert tab.evaluate("document.documentElement.scrollWidth") == tab.viewport_size["width"]


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """These are the pages of real sweeps, replayed from the shipped recordings."""
    folder = tmp_path_factory.mktemp("replayed")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("EXPLORER_DATA", str(folder))
        explorer.sweep("min_dim1", ["128,4096,4095"], device="replay", results=folder / "results", quiet=True)
        explorer.sweep("histogram", [10485760], device="replay", results=folder / "results", quiet=True)
    return folder / "reports"


def test_a_point_of_every_plot_shows_its_config_and_time_and_leads_to_its_row(show):
    rows = sweep(60)
    page = show(rows)
    plots = page.locator(".plot").all()
    assert len(plots) == 9
    for plot in plots:
        page.get_by_role("searchbox").fill("status=wrong")
        follow = touch(page, plot.locator("[data-trial]").nth(1))
        tooltip = text_of(page, "#tooltip")
        number = int(plot.locator(".active").get_attribute("data-trial"))
        assert tooltip.startswith(f"{rows[number - 1].time_us:.{2 if rows[number - 1].time_us < 100 else 1}f} µs")
        assert str(rows[number - 1].config) in tooltip
        box = page.locator("#tooltip").bounding_box()
        assert 0 <= box["x"] <= page.viewport_size["width"] - box["width"]
        follow()
        assert page.locator(".picked td").first.text_content() == str(number)
        assert is_in_view(page.locator(".picked"))


def test_a_dot_is_drawn_where_the_axes_say(show):
    page = show([row(params={"n": n}, time_us=time_us) for n, time_us in enumerate([50.0, 30.0, 20.0, 70.0, 70.0])])
    chart = page.locator(".chart").first
    dot = chart.locator("use[data-trial='2']")
    assert dot.get_attribute("x") == chart.get_by_text("2", exact=True).get_attribute("x")
    assert dot.get_attribute("y") == chart.get_by_text("30 µs").get_attribute("y")


def test_the_keyboard_walks_a_chart_from_its_winner(show):
    page = show([row(params={"n": n}, time_us=10.0 + abs(n - 2)) for n in range(5)])
    page.locator(".map").focus()
    page.keyboard.press("Tab")
    assert "10.00 µs folded(n=2) trial 3" in text_of(page, "#tooltip")
    page.keyboard.press("ArrowRight")
    assert "11.00 µs folded(n=3) trial 4" in text_of(page, "#tooltip")
    page.keyboard.press("Enter")
    assert page.locator("tr:focus td").first.text_content() == "4"
    assert page.locator("#tooltip").is_hidden()


def test_the_readmes_sweep_says_why_nothing_mattered(show, replayed):
    page = show(replayed / "min_dim1.html")
    assert "The default config was already at the floor" in text_of(page, ".findings")
    assert "within 1% of its best time at trial 1 of" in text_of(page, ".findings")
    assert "The winner is at the floor, with 99.6%" in text_of(page, ".advice")
    assert "Share of the floor's speed 99.6%" in text_of(page, ".tiles")
    assert re.search(r"against \d other configs \|.*1.00× \(too close to call\) \| 99.6% \|", copied_markdown(page))


def test_a_real_histogram_page_has_pytorch_and_findings_that_match_its_heat_map(show, replayed):
    page = show(replayed / "histogram.html")
    assert re.search(r"over CUB 1.\d+× .* over torch.bincount 1\d.\d×", text_of(page, ".tiles"))
    strongest = page.locator(".costs > div").first
    name, best, worst = strongest.locator("code").all_text_contents()
    cost = strongest.locator("> span").last.text_content()
    assert f"Its best value is {best}" in text_of(page, ".findings li")
    assert f"the best trial with {worst} takes {cost} longer" in text_of(page, ".findings li")
    assert name in page.locator(".map .axis").all_text_contents()
    cell = page.locator(f".map [data-trial='{strongest.get_attribute('data-trial')}']")
    assert cost.endswith(f"({cell.text_content()})")
    touch(page, page.locator(".map .best"))
    assert "· winner" in text_of(page, "#tooltip")


def test_the_page_says_what_limits_the_winner(show):
    rows = [
        row(params={"tile": 2**t, "n": n}, time_us=200.0 - 20 * t, spill_bytes=8 * (t == 5), occupancy=1 / (t - 1))
        for t in range(2, 6)
        for n in range(4)
    ]
    winner = {"params": {"tile": 32, "n": 0}, "registers": 255, "spill_bytes": 8, "occupancy": 0.25}
    kernel = {"name": "fold", "duration_us": 99, "shares": {"sm": 0.9}, "stalls": {"barrier": 0.6, "wait": 0.1}}
    rows += [finalist(100.0, **winner), rival("plain read", 80.0)]
    said = text_of(show([*rows, row(phase="profile", extra={"profile": [kernel]}, **winner)]), ".advice")
    assert "takes 20.00 µs (+25%) longer than a plain read" in said
    assert "SM throughput is at 90.0% of its peak" in said
    assert "60.0% of their cycles stalled on barrier (waiting for the block at a barrier). Use fewer barriers" in said
    assert "spills 8 B a thread to local memory. The best config without spills takes 20.00 µs (+20%) longer" in said
    assert "occupancy is only 25.0%, with 255 registers" in said
    assert "tile=32 is the largest value tried" in said


def test_each_status_has_a_button_and_so_have_all_failures(show):
    statuses = ["ok", "stopped", "wrong", "compile_error", "launch_error", "crashed", "timeout", "not_emulated"]
    rows = [row(params={"n": n}, status=each, time_us=9.0 if n < 2 else None) for n, each in enumerate(statuses)]
    page = show([*rows, row(params={"n": 8}, status="wrong", message="y[3] is 7")])
    assert "stopped gave the right result" in text_of(page, ".meaning")
    for number, status in enumerate(statuses, 1):
        page.locator(".statuses").get_by_role("button", name=status.replace("_", " ")).click()
        assert shown_trials(page) == [number, *[9] * (status == "wrong")]
        assert f"marked {status} " in text_of(page, ".meaning")
    page.get_by_role("button", name="all failures 6").click()
    assert shown_trials(page) == [3, 4, 5, 6, 7, 9]
    assert page.locator(".trials").get_by_text("y[3] is 7").is_visible()
    page.get_by_role("button", name="all 9").click()
    page.get_by_role("searchbox").fill("failed")
    assert shown_trials(page) == [3, 4, 5, 6, 7, 9]


def test_the_table_sorts(show):
    trials = search(100)
    page = show(trials)
    assert column(page, "time_us") == [f"{time:.2f}" for time in sorted(filter(None, (t.time_us for t in trials)))[:10]]
    page.get_by_role("button", name="Show more").click()
    sizes = sorted(each.config.params["block_size"] for each in trials)
    for expected in sizes, sizes[::-1]:
        page.locator(".trials th").filter(has_text="block_size").get_by_role("button").click()
        assert column(page, "block_size") == list(map(str, expected))


def test_the_filter_reads_words_comparisons_units_and_lists(show):
    rows = sweep(100)
    page = show(rows)
    page.get_by_role("button", name="Show more").click()
    filters = {
        "split": lambda each: each.variant == "split",
        "STATUS=wrong": lambda each: each.status == "wrong",
        "status=failed": lambda each: each.status != "ok",
        "status!=ok": lambda each: each.status != "ok",
        "static assertion": lambda each: each.status == "compile_error",
        "unroll==1": lambda each: each.config.params["unroll"] == 1,
        "streaming=True, registers < 40": lambda each: each.config.params["streaming"] and (each.registers or 99) < 40,
        "time_us>0.1ms": lambda each: (each.time_us or 0) > 100,
        "time <= 90 µs": lambda each: (each.time_us or 99) <= 90,
        "compile_ms>0.0705s": lambda each: (each.compile_ms or 0) > 70.5,
        "shared_bytes>=2KiB": lambda each: (each.shared_bytes or 0) >= 2048,
        "unroll=4,8": lambda each: each.config.params["unroll"] in (4, 8),
        "unroll!=4, 8 variant=split,columns": lambda e: (
            e.config.params["unroll"] not in (4, 8) and e.variant != "folded"
        ),
        "occupancy>50%": lambda each: (each.occupancy or 0) > 0.5,
        "occupancy>0.5": lambda each: (each.occupancy or 0) > 0.5,
    }
    for text, keeps in filters.items():
        page.get_by_role("searchbox").fill(text)
        assert (shown_trials(page), text_of(page, ".hint")) == (numbers_of(rows, keeps), ""), text
        assert 0 < len(numbers_of(rows, keeps)) < 100


def test_the_filter_gives_a_hint_for_what_it_cannot_read(show):
    page = show(sweep(30))
    hints = {
        "unrol=4": "Did you mean unroll?",
        "regs<64": "There is no column “regs”.",
        "time_us>2.7mb": "time_us takes ns, us, µs, ms, s, not “mb”.",
        "unroll=4ms": "unroll takes no unit",
        "unroll=four": "unroll needs a number",
        "unroll<4,8": "works only with = and !=",
        "unroll=": "needs a value",
        "occupancy>50": "Write 50% or 0.5",
        "variant=foldd": "Its values are columns, folded, split.",
        "variant>3": "variant is not a number",
        "1<unroll<8": "Cannot read",
        "unroll=>4": "Cannot read",
        "unroll": "write unroll=VALUE",
        "([": "No trial holds “([”.",
    }
    for text, hint in hints.items():
        page.get_by_role("searchbox").fill(text)
        assert hint in text_of(page, ".hint")
        assert page.get_by_role("status").text_content() == "Showing 10 of 30."


def test_the_winner_is_marked_and_in_view_with_the_reason_why_it_is_not_first(show):
    rows = [row(params={"n": n}, time_us=100 + n / 10) for n in range(30)]
    page = show([*rows, finalist(100.5, params={"n": 14}), finalist(103.0, 1, params={"n": 0})])
    assert shown_trials(page) == [*range(1, 11), 15]
    assert text_of(page, "tr.winner").startswith("15 folded 101.40 winner 100.50")
    assert column(page, "runoff_us")[0] == "103.00"
    assert text_of(page, ".why").startswith("14 trials have a lower time_us than the winner.")


def test_the_overview_sorts_and_names_its_best_and_worst_case(show):
    page = show(shapes() + search(3, columns=5))
    assert "best 3.00× rows=128 columns=10 worst 1.50× rows=128 columns=100 " in text_of(page, ".means")
    for heading, order in (
        ("vs torch", [100, 1000, 10, 5]),
        ("vs torch", [10, 1000, 100, 5]),
        ("Case", [5, 10, 100, 1000]),
    ):
        page.locator(".summary").get_by_role("button", name=heading).click()
        assert page.locator(".summary tbody a").all_text_contents() == [f"rows=128 columns={n}" for n in order]


def test_any_link_opens_its_case_and_the_case_links_back(show):
    page = show(shapes(), "#case-3")
    assert is_in_view(page.locator("#case-3 > .tiles"))
    assert page.locator("#case-2 > .tiles").is_hidden()
    page.goto(page.url.replace("#case-3", "#case-2"))
    playwright.expect(page.locator("#case-2 > .tiles")).to_be_in_viewport()
    page.locator("#case-2 > summary").click()
    page.locator("#case-2-row a").click()
    assert is_in_view(page.locator("#case-2 > .tiles"))
    page.locator("#case-2").get_by_role("link", name="Back to the overview").last.click()
    assert is_in_view(page.locator("#case-2-row"))


def test_many_shapes_show_speed_against_size_and_what_one_config_loses(show):
    page = show(shapes())
    said = text_of(page, ".scaling")
    assert "folded unroll=4 Of the configs that were timed on all 3 shapes" in said
    assert (
        "6.6% longer than the winners in geometric mean, and at worst 1.00 µs (+10%) longer, at rows=128 columns=10."
        in said
    )
    assert text_of(page, ".scaling .legend") == "each shape's winner folded torch one config floor"
    assert page.locator(".scaling polyline").count() == 4
    follow = touch(page, page.locator(".scaling use[data-tip*=torch]").last)
    assert text_of(page, "#tooltip").startswith(
        "400.0 µs, 250 GB/s, 40.0% of the floor's speed torch rows=128 columns=1000"
    )
    follow()
    assert is_in_view(page.locator("#case-3 > .tiles"))


def test_markdown_keeps_the_close_calls_and_the_cautions(show):
    fails_at = [{"shape": [1, 3], "reason": "y is 7, and should be 2\nmore"}, {"shape": [5, 33], "reason": "crashed"}]
    warning = (
        "The winner is right at this shape, and wrong at 2 other legal shapes: [1, 3], [5, 33]. "
        "Check it before you use it elsewhere. At [1, 3]: y is 7, and should be 2"
    )
    winner = finalist(100.0, warnings=["another process was on the GPU"], extra={"fails_at": fails_at}, params={"n": 0})
    page = show([winner, finalist(100.1, 1, params={"n": 1}, extra={"tie": True}), rival("torch", 100.2)])
    assert text_of(page, ".notice") == f"{warning} During the run-off: another process was on the GPU"
    case = "row_min rows=128 columns=4096 float32"
    assert copied_markdown(page).splitlines() == [
        "| case | winner | time | vs torch | vs default | of floor |",
        "| --- | --- | ---: | ---: | ---: | ---: |",
        f"| {case} | folded(n=0), too close to call against 1 other config | 100.0 µs "
        "| 1.00× (too close to call) |  |  |",
        "",
        "NVIDIA H100 80GB HBM3.",
        "",
        f"- **Caution** for {case}: " + warning.replace("[", r"\[").replace("]", r"\]"),
        f"- **Caution** for {case}: During the run-off: another process was on the GPU",
    ]


def test_the_emulators_command_names_the_emulator_once(show):
    commands = {1: "explorer sweep k --shape 1", 2: "explorer sweep k --device cpu --shape 2"}
    page = show([finalist(9.0, columns=n, device="cpu", extra={"command": text}) for n, text in commands.items()])
    assert page.locator(".command pre").all_text_contents() == [f"{commands[1]} --device cpu", commands[2]]
    assert "cannot show what matters on a GPU" in text_of(page, ".findings")


def test_a_replay_has_one_banner(show):
    page = show(shapes(device="replay:A100") + shapes(device="replay:A100", problem="other"))
    assert page.locator(".notice").all_text_contents() == [
        "Replayed from a recording made on A100. No kernel ran on your GPU."
    ]


def test_compare_writes_a_page(show, tmp_path):
    new = [finalist(8.0, columns=10, params={"unroll": 2}), finalist(50.0, columns=100, params={"unroll": 1})]
    new += [finalist(200.0, columns=1000), row(columns=7, status="wrong", message="y[3] is 7")]
    sides = store(tmp_path / "old", [*shapes(), finalist(5.0, columns=7)]), store(tmp_path / "new", new)
    result = CliRunner().invoke(app, ["compare", *map(str, sides), "--json", "-o", "page.html"])
    assert (result.exit_code, json.loads(result.stdout)["regressions"]) == (1, 2)
    page = show(Path("page.html"))
    said = text_of(page, "main > .tiles")
    assert "2 of 4 regressed beyond 5%" in said
    assert (
        "Best case -20.0% row_min rows=128 columns=10 float32 Worst case +25.0% row_min rows=128 columns=100 " in said
    )
    page.get_by_role("button", name="Change").click()
    verdicts = ["faster", "too close to call", "slower: regression", "no winner now: regression"]
    assert page.locator("[data-label=Verdict]").all_text_contents() == verdicts
    assert "folded unroll=2 was folded(unroll=1)" in text_of(page, ".changes")
    assert "columns=100 float32 | slower: REGRESSION | 40.00 µs | 50.00 µs | +25.0% |" in copied_markdown(page)
    page.locator(".changes").get_by_role("link", name="columns=7 ").click()
    assert "y[3] is 7" in text_of(page, ":target .failure")


def test_names_and_messages_stay_text(show):
    named = {"variant": MARKUP, "problem": MARKUP, "device": MARKUP, "warnings": [MARKUP]}
    rows = [row(params={MARKUP: f"{MARKUP}{n % 2}", "n": n}, time_us=10.0 + 9 * (n % 2), **named) for n in range(20)]
    named["params"] = {MARKUP: MARKUP, "n": 20}  # other parameters would make it a newer version of the variant
    rows += [row(status="compile_error", message=f"{MARKUP}\n{MARKUP}", **named)]
    named["params"] = {MARKUP: f"{MARKUP}0", "n": 0}
    extra = {"command": f"explorer sweep {MARKUP}", "fails_at": [{"shape": [1, 3], "reason": MARKUP}]}
    rows += [finalist(10.0, extra=extra, **named), rival(MARKUP, 5.0, problem=MARKUP, device=MARKUP)]
    page = show(rows + changed(rows, shape="1,2"))
    for plot in ".scaling .chart", ".map", ".costs":
        touch(page, page.locator(plot).locator("[data-tip], [data-trial]").first)
        assert MARKUP in text_of(page, "#tooltip code")
    page.get_by_role("searchbox").first.fill("variant=<img/src=x> <b>x</b>")
    assert "<b>x</b>" in text_of(page, ".hint")
    assert page.locator("img").count() == 0
    assert page.title() == f"{MARKUP} · explorer"
    assert page.locator(".failure pre").first.text_content() == f"{MARKUP}\n{MARKUP}"
    assert page.locator(".costs code").first.text_content() == MARKUP
    assert column(page, "variant")[0] == MARKUP
    assert r"\<img src=x" in page.locator("#markdown").text_content()
    assert not re.search(r"(?<!\\)[<$]", page.locator("#markdown").text_content())


def test_long_names_fit_and_charts_follow_the_theme(show):
    long = [row(variant="a_variant_with_a_name_" * 4, params={"flags": "--a-long-flag" * 9}, time_us=90.0, columns=64)]
    page = show(long + sweep(60, columns=64) + sweep(20))
    tick_colour = "getComputedStyle(document.querySelector('svg text')).fill"
    assert page.evaluate(tick_colour) == "rgb(98, 107, 122)"
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(tick_colour) == "rgb(152, 162, 179)"
    page.emulate_media(color_scheme="light")
