"""Using the web page through Playwright."""

import shutil

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first draws no browser window


def expect(locator):
    from playwright.sync_api import expect

    return expect(locator)


def shows(locator, part):
    """Given a list, Playwright does not describe the whole page at each try, which doubles the browser's work."""
    expect(locator).to_contain_text([part])


def reads(locator, text):
    expect(locator).to_have_text([text])


def appears(locator):
    locator.wait_for()


def one(locator):
    """While Streamlit redraws, a widget can be there twice, and Playwright fails at once rather than wait for one."""
    expect(locator).to_have_count(1)
    return locator


def click(page, name, role="button"):
    one(page.get_by_role(role, name=name, exact=True)).click()


def enter(page, label, text):
    box = one(page.get_by_label(label, exact=True))
    box.fill(text)
    box.press("Enter")


def choose(page, label, option):
    one(page.get_by_role("combobox", name=label)).click()
    click(page, option, "option")


def open_file(page, url, name):
    page.goto(url)
    click(page, "Project file", "tab")
    choose(page, "File", name)
    click(page, "Open the file")


def editor(page):
    return one(page.get_by_role("textbox", name="Experiment file"))


def code(page):
    return page.get_by_test_id("stCode").filter(visible=True).first


def box(page, tone):
    return page.locator(f'[class*="st-key-{tone}-box-"]').filter(visible=True).first


def download(page, name):
    with page.expect_download() as event:
        page.get_by_role("button", name=f"Download {name}", exact=True).click(delay=100)  # as a hand does
    return event.value.path()
