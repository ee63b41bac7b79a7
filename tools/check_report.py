#!/usr/bin/env python3
"""Opens a job's report in Chromium, and checks what a person would see there."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from playwright.sync_api import Page, sync_playwright
from timing import RELEASE

HOSTILE = "</td></svg><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>&amp;"


def make_report(work: Path) -> Path:
    source, report = work / "<i>in.txt", work / "job.html"
    source.write_text("".join(f"{HOSTILE if number % 5 else number}\n" for number in range(400_000)))
    spillfold = Path(os.environ.get("BUILD", RELEASE), "spillfold")
    options: list[str | Path] = ["--memory", "32M", "-j", "2", "-T", work, "-o", work / "out", "--report", report]
    subprocess.run([spillfold, "sort", source, *options], check=True)
    return report


def check(page: Page, report: Path) -> None:
    fetched: list[str] = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report.as_uri())
    assert fetched == [report.as_uri()], fetched
    assert page.title() == page.inner_text("h1") == "spillfold sort <i>in.txt"
    assert page.locator("img, script, i").count() == 0
    assert page.locator("#keys .key").all_inner_texts() == [HOSTILE]
    assert "One key holds" in page.inner_text("#advice")
    assert "records_in\t400,000" in page.inner_text("#counters")
    for shape in ["#timeline .map", "#timeline .sort", "#timeline .reduce", "#memory .amount", "#spill .amount"]:
        assert page.locator(shape).first.is_visible(), shape
    memory, budget = (page.locator(shape).bounding_box() for shape in ["#memory .amount", "#memory .top"])
    assert memory and budget and memory["y"] > budget["y"], "the memory is drawn below its budget"
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400, "it fits a narrow screen"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        check(browser.new_page(), make_report(Path(directory)))
    print("the report is as it should be")
