"""A private JupyterLab on loopback, and a headless Chromium looking at it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false"},
    "notebook-extension/tracker": {"windowingMode": "none"},  # also draw cells that are off screen
}


def find_browser() -> str | None:
    names = [os.environ.get("RLCOURSE_BROWSER"), "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


@contextmanager
def jupyterlab(notebooks: Path | None, scratch: Path) -> Iterator[str]:
    """Start `rlcourse lab`, and give the address of a notebook in it, with {} for its name."""
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    token = secrets.token_hex()
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        f"--IdentityProvider.token={token}",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    for name, settings in SETTINGS.items():
        path = scratch / private[0] / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings), "utf-8")
    log, folder = scratch / "lab.log", [str(notebooks)] if notebooks else []
    with log.open("w") as file:
        server = subprocess.Popen(
            [sys.executable, "-m", "rlcourse", "lab", *folder, "--", *options],
            env=os.environ | {name: str(scratch / name) for name in private},
            stdout=file,
            stderr=file,
        )
    try:
        deadline = time.monotonic() + 180
        while not (found := [f for f in scratch.glob("*/jpserver-*.json") if f.stat().st_size]):
            assert server.poll() is None, log.read_text("utf-8")
            assert time.monotonic() < deadline, log.read_text("utf-8")
            time.sleep(0.2)
        port = json.loads(found[0].read_text("utf-8"))["port"]
        yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}"
    finally:
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


@contextmanager
def open_notebook(address: str, height: int = 1100, width: int = 1400) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_browser(), args=OFFLINE)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(180_000)
        page.goto(address)
        wait_for_kernel(page)
        yield page
        browser.close()


def wait_for_kernel(page: Page) -> None:
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )


def command(page: Page, name: str, **arguments: str) -> None:
    """Run one of JupyterLab's commands, without waiting for it."""
    page.evaluate("call => { window.jupyterapp.commands.execute(...call) }", [name, arguments])
