import shutil
import threading
from contextlib import ExitStack, closing

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from conceptlever.app import server
from conceptlever.app.access import AccessRules
from conceptlever.app.workspace import Workspace

# The first four cost time, and no test needs them. The rest are from Playwright's own list,
# which this one replaces.
FEATURES_OFF = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,RenderDocument,"
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PaintHolding,PreconnectToSearch"
)
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--in-process-gpu",
    "--enable-features=NetworkServiceInProcess2",
    f"--disable-features={FEATURES_OFF}",
]
DESKTOP = {"width": 1300, "height": 900}
# The first search after an install also compiles the flip solver, in the server.
expect.set_options(timeout=120_000)


@pytest.fixture(scope="package")
def browser():
    if (path := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


class Site:
    """One server for all tests, each of which gives it an app."""

    def __init__(self, link):
        self.link, self.app = link, None

    async def __call__(self, scope, receive, send):
        await self.app(scope, receive, send)


@pytest.fixture(scope="package")
def site():
    """Serves from a thread, which starts far sooner than a process."""
    with server.listen("127.0.0.1", 0) as listener:
        site = Site(server.link(listener, AccessRules()))
        running = uvicorn.Server(uvicorn.Config(site, log_config=None, lifespan="off"))
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        yield site
        running.should_exit = True
        thread.join()


@pytest.fixture
def stack():
    """Closes a test's tabs and workspaces, the newest first."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture(scope="package")
def faults():
    """The tabs' errors. The page's security policy makes a request to any other server one too."""
    return []


@pytest.fixture(scope="package")
def open_tab(browser, faults):
    def start(name, **options):
        # Half the pixels each way lay the page out the same, and take less time to paint.
        page = browser.new_page(**{"viewport": DESKTOP, "device_scale_factor": 0.5} | options)
        if name:
            page.add_init_script(f"localStorage.person ??= {name!r}")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        return page

    return start


@pytest.fixture(autouse=True)
def _no_faults(faults):
    faults.clear()
    yield
    assert faults == []


@pytest.fixture
def tab(open_tab, stack):
    """Opens a further tab for a person, with a storage of its own."""
    return lambda name, **options: stack.enter_context(closing(open_tab(name, **options)))


@pytest.fixture(scope="package")
def anns_tab(open_tab):
    """Opening a tab costs more than most tests do, so they share this one."""
    page = open_tab("Ann")
    page.on("dialog", lambda dialog: dialog.accept())
    return page


@pytest.fixture
def page(anns_tab, site, stack):
    """Ann's tab, which is left as new. That happens before `stack` closes the workspaces."""
    yield anns_tab
    anns_tab.unroute_all()
    anns_tab.goto(f"{site.link}main.js")  # of the same origin, but nothing runs there
    anns_tab.evaluate("localStorage.clear(), sessionStorage.clear()")
    anns_tab.set_viewport_size(DESKTOP)


@pytest.fixture
def host(site, stack, tmp_path):
    """Serves a dict of models with their data, and returns the link."""

    def start(models, data, store="store.sqlite", **options):
        workspace = Workspace(models, data, tmp_path / store, **options)
        site.app = server.make_app(stack.enter_context(closing(workspace)), AccessRules())
        return site.link

    return start


@pytest.fixture
def visit(page, host):
    """Serves, and opens the first case in `page`."""

    def start(models, data, **options):
        page.goto(host(models, data, **options))
        expect(page.locator(".prediction")).to_have_count(len(models))

    return start
