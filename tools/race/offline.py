"""IQL against d3rlpy's, on the course's log of Pendulum. It rewrites their table in the docs.

d3rlpy needs an older Gymnasium than the course does, so give it an environment of its own.
"""

import argparse
import json
import os
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rlcourse.demos.logs import careless_log
from rlcourse.lessons.iql import Config
from tools.benchmark import SEEDS
from tools.pages import markdown_table, publish
from tools.scoring import scored

_TASK, _PEER = "Pendulum-v1", Path(__file__).with_name("offline_peer.py")


def _theirs(python: str, settings: dict[str, object], seed: int) -> tuple[float, float]:
    with TemporaryDirectory() as folder:
        np.savez(Path(folder, "log.npz"), allow_pickle=False, **careless_log(_TASK))
        command = [python, "-P", str(_PEER), json.dumps(settings | {"seed": seed})]
        one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
        said = subprocess.check_output(command, cwd=folder, env=one_thread)
    score, seconds = json.loads(said.splitlines()[-1])
    return score, seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.race.offline", description=__doc__)
    parser.add_argument("python", help="the Python of an environment that has d3rlpy")
    python, ours = str(Path(parser.parse_args().python).absolute()), vars(Config.for_task(_TASK))
    runs = [scored("iql", _TASK, seed, device="cpu") for seed in SEEDS[:3]]
    sides = {"The course's": [(run.score, run.history.seconds) for run in runs]}
    for name, settings in {
        "d3rlpy's, with our settings": ours,
        "d3rlpy's, with its own": {"total_steps": ours["total_steps"]},
    }.items():
        sides[name] = [_theirs(python, settings, seed) for seed in SEEDS[:3]]
    rows = [
        [
            name,
            ", ".join(f"{s:.0f}" for s, _ in found),
            f"{statistics.median(t for _, t in found):.1f}",
        ]
        for name, found in sides.items()
    ]
    publish("d3rlpy", markdown_table(["IQL", "Scores", "Seconds"], rows))


if __name__ == "__main__":
    main()
