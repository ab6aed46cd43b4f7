"""The page in headless Chromium. `make test-page` installs what these tests need."""

import shutil

import PIL.Image
import pytest

from server.serving import PATIENCE, file_of, local_server, noise, picture, wait_until

playwright = pytest.importorskip("playwright.sync_api", reason="make test-page installs Playwright and Chromium")
expect = playwright.expect
pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror='document.title=1'><b>fox</b>"
OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=1000 * PATIENCE)
    with playwright.sync_playwright() as driver:
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    """A page that must raise no error, and load nothing from elsewhere."""
    with browser.new_context() as context:
        page, errors, urls = context.new_page(), [], []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: urls.append(request.url))
        yield page
        assert errors == []
        assert [url for url in urls if not url.startswith((page.url, "data:", "blob:"))] == []


def generate(page, **fields):
    for name, value in fields.items():
        page.fill(f"[name={name}]", str(value))
    page.click("#generate")


def saved(page):
    with page.expect_download() as download:
        page.locator("figure .save").first.click()
    return PIL.Image.open(download.value.path()).tobytes()


def test_a_picture_with_its_progress_and_its_settings(page, own_server, replica):
    page.goto(own_server.url)
    page.get_by_label("ink").check()
    replica.held = True
    generate(page, prompt=MARKUP, negative_prompt=MARKUP, steps=3, seed=5, size="48x32")
    replica.advance()
    expect(page.locator("#status")).to_have_text("Step 1 of 3")
    expect(page.locator("#preview")).not_to_have_js_property("naturalWidth", 0)
    replica.release()
    expect(page.locator("#work")).to_be_hidden()

    page.reload()
    expect(page.locator("figure .prompt")).to_have_text(MARKUP)
    expect(page.locator("figure dd")).to_contain_text([MARKUP, "48x32", "5", "3", "ink"])
    assert (page.title(), page.locator("figure b").count()) == ("Systolic", 0)
    same = own_server.generate(MARKUP, negative_prompt=MARKUP, steps=3, seed=5, size="48x32", lora="ink")
    assert saved(page) == picture(same.data[0]).tobytes()

    page.click(".reuse")
    expect(page.locator("[name=seed]")).to_have_value("5")
    expect(page.get_by_label("ink")).to_be_checked()
    page.click(".delete")
    expect(page.locator("#empty")).to_be_visible()


def test_an_image_to_start_from(page, own_server):
    page.goto(own_server.url)
    page.set_input_files("#upload", {"name": "a.png", "mimeType": "image/png", "buffer": file_of(noise())})
    generate(page, prompt="a hen", steps=4, seed=1, strength=0.5)
    settings = {"steps": 4, "seed": 1, "strength": 0.5}
    same = own_server.client.images.edit(prompt="a hen", image=file_of(noise()), extra_body=settings)
    assert saved(page) == picture(same.data[0]).tobytes()


def test_an_error_is_shown_and_a_request_can_be_cancelled(page, own_server, replica):
    page.goto(own_server.url)
    generate(page, size="big")
    expect(page.get_by_role("alert")).to_contain_text("768x512")
    generate(page, size="32", steps=900)
    expect(page.locator("#status")).to_contain_text("of 900")
    page.click("#cancel")
    wait_until(lambda: not own_server.health()["running"])
    assert replica.steps < 900
    expect(page.locator("#generate")).to_be_enabled()
    expect(page.locator("figure")).to_have_count(0)


def test_the_page_asks_for_the_key(page, options, replica):
    with local_server(options, [replica], key="secret") as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        generate(page, steps=1, n=2)
        expect(page.locator("figure")).to_have_count(2)
