import os

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tools.browser import command, find_browser, jupyterlab, open_notebook

CELL = """from rlcourse.display import dashboard
dashboard("ppo", "Pendulum-v1", featured=["learning_rate"], total_steps=10**7)"""
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}


@pytest.mark.skipif(
    not find_browser() and not os.environ.get("CI"),
    reason="no Chromium or Chrome on PATH: install one, or name it in RLCOURSE_BROWSER",
)
def test_move_a_slider_train_watch_and_stop(tmp_path):
    expect.set_options(timeout=180_000)
    nbformat.write(new_notebook(cells=[new_code_cell(CELL)], metadata=KERNEL), tmp_path / "a.ipynb")
    with (
        jupyterlab(tmp_path, tmp_path) as address,
        open_notebook(address.format("a.ipynb")) as page,
    ):
        command(page, "notebook:run-all-cells")
        output = page.locator(".jp-OutputArea")
        slider = output.locator(".widget-slider", has_text="learning_rate").first
        expect(slider.locator("label")).to_have_attribute("title", "Adam's step size")
        slider.locator(".noUi-base").click(position={"x": 30, "y": 2})
        expect(slider.locator(".widget-readout")).not_to_have_text("0.00300")
        rate = float(slider.locator(".widget-readout").inner_text())

        figure = output.locator("img").first
        output.get_by_role("button", name="Train").click()
        expect(output).to_contain_text(f"learning_rate={rate}")
        for _ in range(3):
            expect(figure).not_to_have_attribute("src", figure.get_attribute("src"))
        expect(output).to_contain_text("Training:")

        output.get_by_role("button", name="Stop").click()
        expect(output).to_contain_text("Stopped:")
        expect(output.locator("table")).to_contain_text("-")  # Pendulum's scores are negative
        expect(output.get_by_role("button", name="Train")).to_be_enabled()
