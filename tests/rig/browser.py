"""The system's Chromium. As a command, this installs it where it can."""

import contextlib
import os
import shutil

from tests.rig.lab import needs


def chromium():
    names = os.environ.get("FLEET_TEST_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome"
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=["--disable-gpu", "--disable-quic"])


@contextlib.contextmanager
def opened(browser, path, **options):
    """Fails if the page logs anything, raises, asks for anything but itself, or is wider than its window."""
    with contextlib.closing(browser.new_context(**options)) as context:
        page, seen = context.new_page(), []
        page.on("console", lambda message: seen.append(message.text))
        page.on("pageerror", lambda error: seen.append(str(error)))
        page.on("dialog", lambda dialog: (seen.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: seen.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert seen == [path.as_uri()]


if __name__ == "__main__" and not chromium():
    needs.install({"chromium": "chromium"})
