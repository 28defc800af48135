import signal

import pytest
import torch
from hypothesis import settings

torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

QUICK = {"checks", "cli", "config", "demos", "display", "envs", "impala", "losses"}
QUICK |= {"bases", "plain_parts", "released"}
QUICK |= {"parts", "replay", "returns", "sac", "sil", "storage", "sync"}


@pytest.hookimpl(tryfirst=True)  # before -m chooses
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem.removeprefix("test_") in QUICK:
            item.add_marker("quick")


@pytest.fixture(autouse=True)
def usual_interrupts():
    """A process started in the background inherits an ignored SIGINT, and some tests send one."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
