"""Using the web page through Playwright."""

import re
import shutil

CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first draws no browser window


def expect(locator):
    from playwright.sync_api import expect

    return _Patient(locator.target, expect(locator.target)) if isinstance(locator, _Patient) else expect(locator)


class _Patient:
    """While Streamlit redraws, a widget can be there twice, and Playwright fails at once rather than wait for one."""

    def __init__(self, target, methods):
        self.target, self._methods = target, methods

    def __getattr__(self, name):
        def call(*args, **options):
            while True:
                expect(self.target).to_have_count(1)
                try:
                    return getattr(self._methods, name)(*args, **options)
                except Exception as error:
                    if "strict mode violation" not in str(error):
                        raise

        return call


def shows(locator, part):
    """Given a list, Playwright does not describe the whole page at each try, which doubles the browser's work."""
    expect(locator).to_contain_text([part])


def reads(locator, text):
    expect(locator).to_have_text([text])


def appears(locator):
    one(locator).wait_for()


def one(locator):
    return _Patient(locator, locator)


def named(page, name, role="button"):
    """Playwright's get_by_role and get_by_label examine each of a script's thousands of coloured words."""
    tag = {"button": "button", "link": "a"}.get(role, f"[role={role}]")
    return page.locator(tag).filter(has_text=re.compile(rf"^\s*{re.escape(name)}\s*$"), visible=True)


def field(page, label):
    return one(page.locator(f':is(input, textarea)[aria-label="{label}"]'))


def holds(page, label, value):
    expect(field(page, label)).to_have_value(value)


def click(page, name, role="button"):
    one(named(page, name, role)).click()


def enter(page, label, text):
    box = field(page, label)
    box.fill(text)
    box.press("Enter")


def choose(page, label, option):
    one(page.locator(f'[role=combobox][aria-label*="{label}"]')).click()
    click(page, option, "option")


def open_file(page, url, name):
    page.goto(url)
    click(page, "Project file", "tab")
    choose(page, "File", name)
    click(page, "Open the file")


def editor(page):
    return field(page, "Experiment file")


def dialog(page):
    return page.locator("[role=dialog]")


def code(page):
    return page.get_by_test_id("stCode").filter(visible=True).first


def box(page, tone):
    return page.locator(f'[class*="st-key-{tone}-box-"]').filter(visible=True).first


def download(page, name):
    with page.expect_download() as event:
        one(named(page, f"Download {name}")).click(delay=100)  # as a hand does
    return event.value.path()
