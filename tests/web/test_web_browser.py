"""The dashboard in headless Chromium, which can reach nothing but 127.0.0.1."""

import shutil
import sys

import pytest

from tests.harness import until
from tests.web.dashboard import HOSTILE, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
# No name or address but 127.0.0.1 resolves. Chromium still asks the kernel whether there is an
# IPv6 route, by connecting a UDP socket on which it sends nothing.
ONLY_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--disable-gpu",
]
STEPPER = """
import time
from minipool.checkpoint import Checkpointer
with Checkpointer(0) as job:
    for step in job.steps(5000):
        print("step", step, flush=True)
        time.sleep(0.02)
"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no Chromium: run tests/web/get_chromium.sh")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=ONLY_LOOPBACK)


@pytest.fixture
def page(browser):
    """Fails the test if a page breaks its policy, throws, or asks anything of another host."""
    page, faults, asked = browser.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    page.close()
    assert not faults
    assert all(url.startswith("http://127.0.0.1:") for url in asked)


def test_a_checkpoint_and_an_eviction_appear_without_a_reload(pool, web, page):
    page.goto(web.url)
    assert page.url == f"{web.origin}/"
    page.evaluate("window.sameDocument = true")
    script = str(pool.write("stepper.py", STEPPER))
    jobs = pool.submit(
        executable=sys.executable, arguments=[script], transfer_executable=False, output="out"
    )
    until(lambda: "step" in pool.read("out"))
    pool.client.vacate(jobs)
    evicted = page.locator(f'.timeline a.evicted[href="/jobs/{jobs.cluster}.0"]')
    evicted.wait_for()
    assert page.locator(".timeline .checkpoint", has_text=f"{jobs.cluster}.0 made").count()
    assert page.locator(".timeline .eviction", has_text=f"{jobs.cluster}.0 was evicted").count()
    assert page.evaluate("window.sameDocument")

    page.fill("input", f"{jobs.cluster}.0")
    page.press("input", "Enter")
    page.locator("#events .badge.evicted").wait_for()
    page.click("summary")
    first = page.inner_text("#stdout pre")
    until(lambda: page.inner_text("#stdout pre") != first)
    assert page.is_visible("details pre")


def test_users_text_stays_text_and_fits_the_screen(pool, web, page):
    pool.write("text", HOSTILE + "x" * 300)
    ended = pool.shell("cat text", output="out", batch_name=HOSTILE)
    assert ended.wait().ok
    held = pool.shell("true", batch_name=HOSTILE + "y" * 300, requirements="false")
    pool.client.hold(held, HOSTILE)
    page.goto(web.url)
    jobs = [f"/jobs/{ended.cluster}.0", f"/jobs/{held.cluster}.0", f"/jobs/{held.cluster}"]
    for path in (
        "/",
        "/queue",
        "/history",
        *jobs,
        f"/jobs?id={HOSTILE}",
        f"/search?q={HOSTILE}",
        "/machines",
    ):
        page.goto(web.origin + path)
        assert HOSTILE in page.inner_text("main") or path == "/machines", path
        assert page.locator("main img, main script").count() == 0, path
        for width in 360, 768:
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_a_phone_shows_the_latest_events_and_says_that_there_are_more(pool, web, page):
    jobs = pool.shell("true", requirements="false")
    for _ in range(12):
        jobs.hold()
        jobs.release()
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(web.url)
    page.goto(f"{web.origin}/jobs/{jobs.cluster}.0")
    assert page.locator("#events tr:visible").count() == 20
    page.get_by_text("5 earlier events").click()
    assert page.locator("#events tr:visible").count() == 25


def test_an_open_page_says_when_the_pool_or_the_server_is_gone(site, page):
    with serving(site, "--port", 0) as web:
        page.goto(web.url)
        assert page.inner_text("h1") == "The pool is down"
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
        site.cli("up", "--nodes", 1)
        page.locator('[data-machine="node1"]').wait_for()
        page.get_by_text("Timeline").select_text()
        page.locator("#live", has_text="paused").wait_for()
        site.cli("down")
        page.locator("#stale", has_text="The pool is down").wait_for()
        page.click("#live")
        page.locator("h1", has_text="The pool is down").wait_for()
    page.locator("#stale", has_text="`minipool web` has stopped").wait_for()
