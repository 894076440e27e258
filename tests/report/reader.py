"""These helpers read and touch a page in the browser."""

SCREENS = {
    "desktop": {"viewport": {"width": 1280, "height": 800}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True},
}


def text_of(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def column(page, name):
    index = page.locator(".trials th").all_text_contents().index(name)
    return page.locator(f".trials tr:not(.message) td:nth-child({index + 1})").all_text_contents()


def shown_trials(page):
    return sorted(map(int, column(page, "trial")))


def numbers_of(rows, keeps):
    return [number for number, each in enumerate(rows, 1) if each.phase == "search" and keeps(each)]


def touch(page, point):
    """Hovers over a point, or taps it on a phone. It returns a function that clicks or taps there again."""
    point.evaluate("point => point.scrollIntoView({block: 'center'})")
    box = point.bounding_box()
    place = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    is_phone = page.viewport_size == SCREENS["phone"]["viewport"]
    (page.touchscreen.tap if is_phone else page.mouse.move)(*place)
    return lambda: (page.touchscreen.tap if is_phone else page.mouse.click)(*place)


def is_in_view(locator):
    return locator.is_visible() and -1 <= locator.bounding_box()["y"] < locator.page.viewport_size["height"]


def copied_markdown(page):
    page.get_by_role("button", name="Copy as Markdown").click()
    return page.evaluate("navigator.clipboard.readText()")
