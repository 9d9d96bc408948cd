"""Writes docs/report.png from a run's page: `python tests/manual/picture.py reports/runs/opencode`."""

import base64
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[2] / "docs" / "report.png"
WIDTH, HEIGHT = 812, 903


def half(browser, report, scheme, scenario=None):
    page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}, color_scheme=scheme)
    page.goto(report.as_uri())
    if scenario:
        section = page.locator("details", has=page.locator("summary", has_text=f" {scenario} ")).last
        section.evaluate("section => { section.open = true; section.scrollIntoView(); scrollBy(0, -12) }")
    return f'<img src="data:image/png;base64,{base64.b64encode(page.screenshot()).decode()}">'


if __name__ == "__main__":
    report = Path(sys.argv[1], "report.html").resolve()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        halves = half(browser, report, "light") + half(browser, report, "dark", "kill-during-tool")
        page = browser.new_page(viewport={"width": 2 * WIDTH, "height": HEIGHT})
        page.set_content(f'<body style="margin: 0; display: flex">{halves}</body>')
        page.screenshot(path=PICTURE)
