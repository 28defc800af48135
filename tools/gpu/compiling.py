"""Time `compile=True` against plain training, for sac and ppo at 64 and 256 units.

Use a quiet machine. PyTorch keeps what it has compiled, so a second start is quicker.
"""

import argparse
import time

import torch

from tools.gpu import rates
from tools.pages import markdown_table


def compared(row: rates.Row, device: str, seconds: float) -> list[str]:
    found, spent = [], []
    for compiles in (False, True):
        began, settings = time.perf_counter(), row.settings | {"compile": compiles}
        found.append(rates.ours(row._replace(settings=settings), device, seconds)[0])
        spent.append(time.perf_counter() - began)
    cells = [f"{rate:,.0f}" for rate in found]
    cells += [f"{found[1] / found[0]:.2f}", f"{spent[1] - spent[0]:.0f}"]
    return [row.name, str(row.settings["hidden_size"]), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.gpu.compiling", description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    device = parser.parse_args().device
    torch.set_num_threads(1)
    rows = map(rates.for_timing, rates.widths((64, 256)))
    header = ["Steps per second", "Units", "Plain", "Compiled", "Ratio", "Seconds to compile"]
    print(markdown_table(header, [compared(row, device, 5.0) for row in rows]))


if __name__ == "__main__":
    main()
