"""Reading and working the viewer's page, as a person would."""

import re
from urllib.parse import parse_qs

from playwright.sync_api import expect

NO_ROWS_YET = 409
DIGIT = re.compile(r"\d")


def url_parameters(page, *names):
    """The parameters in the address, once it has these names."""
    expect(page).to_have_url(re.compile("".join(f"(?=.*[?&]{name}=)" for name in names)))
    return {name: values[-1] for name, values in parse_qs(page.url.partition("?")[2]).items()}


def strip(page, name):
    return page.locator(f'.strip[data-name="{name}"]')


def readout(page, name):
    return strip(page, name).locator("output")


def read_numbers(page, name):
    """The numbers at the cursor, once each line of a strip has one."""
    outputs = readout(page, name)
    expect(outputs.first).to_have_text(DIGIT)
    expect(outputs.last).to_have_text(DIGIT)
    return [float(n) for n in re.findall(r"-?\d[\d.e-]*", " ".join(outputs.all_inner_texts()))]


def count_pixels(locator, condition):
    """How many pixels of a canvas meet a condition on `r`, `g`, `b` and `a`."""
    return locator.evaluate(
        """(canvas) => {
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            let found = 0;
            for (let n = 0; n < data.length; n += 4) {
                const r = data[n], g = data[n + 1], b = data[n + 2], a = data[n + 3];
                found += CONDITION;
            }
            return found;
        }""".replace("CONDITION", condition)
    )


def coloured_pixels(locator):
    """Those with a strong colour, as lines have and grids and text do not."""
    return count_pixels(locator, "Math.abs(r - b) > 80")


def point_at(page, share, plot=None):
    box = (plot or page.locator(".over").first).bounding_box()
    page.mouse.move(box["x"] + share * box["width"], box["y"] + 20, steps=2)


def drag(page, start, end, plot=None):
    point_at(page, start, plot)
    page.mouse.down()
    point_at(page, end, plot)
    page.mouse.up()


def slow_click(page, locator, meanwhile):
    """A click during which `meanwhile` happens, and the page has time to hear of it."""
    locator.hover()
    page.mouse.down()
    meanwhile()
    page.wait_for_timeout(150)
    page.mouse.up()


def assert_fits(page):
    """At 900 and 600 px, nothing is wider than the window and no plot is squeezed away."""
    for width in (900, 600):
        page.set_viewport_size({"width": width, "height": 700})
        overflow = """[...document.querySelectorAll("html, main, .page, .toolbar")]
            .every((box) => box.scrollWidth <= box.clientWidth)"""
        expect(page.locator("main")).to_be_visible()
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        assert page.evaluate(overflow)
        for plot in page.locator(".over").all():
            box = plot.bounding_box()
            assert box["width"] > 150 and box["height"] > 50
    assert not re.search(r"\b(null|undefined|NaN)\b", page.locator("main").inner_text())
