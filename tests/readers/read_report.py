"""REPORT: prints what Chromium makes of it, on a desktop and on a dark phone, and saves a screenshot of each."""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

FACTS = """({
    pictures: document.images.length,
    broken: [...document.images].filter(image => !image.naturalWidth).length,
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    background: getComputedStyle(document.body).backgroundColor,
    text: document.body.innerText,
})"""


def view(browser, scheme, width):
    page, requests = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(Path(sys.argv[1]).resolve().as_uri())
    page.screenshot(path=f"{scheme}.png", full_page=True)
    return page.evaluate(FACTS) | {"scheme": scheme, "requests": sum(not url.startswith("data:") for url in requests)}


with sync_playwright() as playwright:
    chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    print(json.dumps([view(chromium, "light", 1040), view(chromium, "dark", 360)]))
