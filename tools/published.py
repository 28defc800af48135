"""Train on tasks for which scores are known, and rewrite those tables in the docs.

The runs are kept in runs/published, so the command goes on where it was interrupted.
"""

import argparse
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import rlcourse
from tools.benchmark import STUDY_SEEDS
from tools.pages import ROOT, publish, published_rows


def still_lake() -> gymnasium.Env[Any, Any]:
    return gymnasium.make("FrozenLake-v1", is_slippery=False)


class Entry(NamedTuple):
    lesson: str
    task: str
    reference: str
    settings: dict[str, Any] = {}  # noqa: RUF012


TABLES = {
    "untuned": [
        Entry("ppo", "InvertedPendulum-v5", "950"),
        Entry("ppo", "FrozenLake-v1, not slippery", "1"),
        Entry("sac", "InvertedPendulum-v5", "950"),
    ],
    "published": [
        Entry("ppo", "LunarLander-v3", "242 (RL Zoo, v2)"),
        Entry("ppo", "Hopper-v5", "2383 ± 272 (CleanRL, v4)"),
        Entry("ppo", "Reacher-v5", "-3.75 (Gymnasium's threshold)"),
        Entry("a2c", "Acrobot-v1", "-83 (RL Zoo)", {"total_steps": 500_000}),
        Entry("sac", "LunarLanderContinuous-v3", "260 (RL Zoo, v2)"),
        Entry("dqn", "MountainCar-v0", "-110 (Gymnasium's threshold)"),
        Entry("dqn", "LunarLander-v3", "200 (Gymnasium's threshold)"),
        Entry("td3", "LunarLanderContinuous-v3", "207 (RL Zoo, v2)"),
    ],
}


def _row(entry: Entry, jobs: int) -> str:
    env: Any = entry.task if "," not in entry.task else still_lake
    folder = ROOT / "runs" / "published" / f"{entry.lesson}.{entry.task.partition(',')[0]}"
    given: dict[str, Any] = {"out": folder, "seeds": STUDY_SEEDS[:3], "jobs": jobs, "device": "cpu"}
    if failures := rlcourse.sweep(entry.lesson, env, **given | entry.settings).failures:
        raise SystemExit("\n".join(failures.values()))
    runs = [rlcourse.load(path, env=env) for path in sorted(folder.glob("*/seed=*"))]
    greedy = [run.evaluate(100, seed=100 * run.seed).mean for run in runs]
    sampled = np.mean([run.history.episodes["return"][-100:].mean() for run in runs])
    cells = [entry.lesson, entry.task, f"{runs[0].config.total_steps:,}", entry.reference]
    cells += [f"{np.mean(greedy):.4g}", ", ".join(f"{x:.4g}" for x in greedy), f"{sampled:.4g}"]
    print(row := f"| {' | '.join(cells)} |", flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.published", description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="renew only their rows")
    options = parser.parse_args()
    header = "| Lesson | Task | Steps | To reach | Greedy mean | By seed | In training |"
    entries, wanted = TABLES[options.table], options.lessons
    chosen = [entry for entry in entries if entry.lesson in wanted or not wanted]
    new = {entry[:2]: _row(entry, options.jobs) for entry in chosen}
    old = {tuple(cells[:2]): f"| {' | '.join(cells)} |" for cells in published_rows(options.table)}
    rows = [(old | new)[entry[:2]] for entry in entries if entry[:2] in old | new]
    publish(options.table, "\n".join([header, "|---|---|--:|---|--:|---|--:|", *rows]))


if __name__ == "__main__":
    main()
