"""Headless Chromium. `python -m tests.console.browsing` takes the README's picture."""

import io
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from tests.console.history import busy_registry
from tests.serving import PATIENCE, serving

BROWSER, DRIVER = shutil.which("chromium"), shutil.which("chromedriver")
LAPTOP, PHONE = (1280, 800), (360, 740)
_FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking"
    " disable-component-update disable-sync disable-dev-shm-usage hide-scrollbars"
)


class Browser(webdriver.Chrome):
    def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def find(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    @property
    def text(self):
        return self.find("body").text

    def press(self, label):
        """Click the first link or button with this label, and wait for the next page."""
        self.execute_script("window.left = true")
        self.find_element(By.XPATH, f"(//a|//button)[normalize-space()='{label}']").click()
        arrived = "return !window.left && document.readyState == 'complete'"
        WebDriverWait(self, PATIENCE, 0.05).until(lambda _: self.execute_script(arrived))

    def sign_in(self, url, token):
        self.get(f"{url}/console/sign-in")
        self.find("[name=token]").send_keys(token)
        self.press("Sign in")

    def complaints(self):
        """Its warnings since the last call, such as violations of the content policy."""
        return [line["message"] for line in self.get_log("browser")]


@contextmanager
def chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = BROWSER
    for flag in _FLAGS.split():
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with Browser(options=options, service=webdriver.ChromeService(DRIVER)) as browser:
        browser.resize(*LAPTOP)
        yield browser


def take_picture(path):
    with tempfile.TemporaryDirectory() as folder:
        config, token = busy_registry(Path(folder))
        with serving(config) as server, chromium() as browser:
            browser.sign_in(server.url, token)
            browser.press("breast")
            browser.resize(1200, 810, scale=1.5)
            picture = Image.open(io.BytesIO(browser.get_screenshot_as_png()))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)


if __name__ == "__main__":
    take_picture(Path(__file__).parents[2] / "docs" / "images" / "console.png")
