"""Judge right and wrong answers to the projects, and write the tables in docs/benchmarks.md."""

import argparse
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import rlcourse
from rlcourse.sweeps.executor import Executor, Failure
from tools.pages import markdown_table, publish, published_rows
from tools.projects.edits import BUGS, STYLES, solution

_PEERS = {
    "dqn": "Stable-Baselines3, RL Zoo's CartPole settings",
    "ppo": "Stable-Baselines3, RL Zoo's CartPole settings",
    "sac": "Stable-Baselines3, 64 units, a rate of 0.001",
}
_WORKED = "the worked solution"
Verdicts = dict[tuple[str, str], list[tuple[dict[str, str], float]]]  # failures and seconds


def _answer(project: str, name: str) -> Callable[..., Any]:
    if name == _PEERS.get(project):
        from tools.projects import peers  # an optional extra

        return getattr(peers, project)
    bug = BUGS[project].get(name)
    return solution(project, bug.edits if bug else STYLES[project].get(name, {}))


def _judged(project: str, name: str, seed: int) -> tuple[dict[str, str], float]:
    train, began = _answer(project, name), time.perf_counter()
    report = rlcourse.check_project(project, train, seed=seed, progress=False)
    return report.failures, time.perf_counter() - began


def _is_named(project: str, name: str, failures: dict[str, str]) -> bool:
    return any(BUGS[project][name].words in message for message in failures.values())


def _tables(verdicts: Verdicts) -> str:
    right, wrong = [], []
    for (project, name), found in verdicts.items():
        if name not in BUGS[project]:
            passed = f"{sum(not failures for failures, _ in found)} of {len(found)}"
            seconds = statistics.median(seconds for _, seconds in found)
            right.append([f"{project}: {name}", passed, f"{seconds:.0f}"])
    for project in (judged := {project for project, _ in verdicts}):
        found = [one for name in BUGS[project] for one in verdicts[project, name]]
        named = [_is_named(project, name, verdicts[project, name][0][0]) for name in BUGS[project]]
        wrong.append([project, *map(str, (len(found), sum(bool(f) for f, _ in found), sum(named)))])
    for cells in published_rows("projects"):  # the other projects keep their rows
        if (project := "".join(cells[:1]).partition(":")[0]) in BUGS.keys() - judged:
            (wrong if cells[0] == project else right).append(cells)
    for rows in (right, wrong):
        rows.sort(key=lambda cells: list(BUGS).index(cells[0].partition(":")[0]))
    tables = (
        markdown_table(["Right answer", "Seeds that pass", "Seconds"], right),
        markdown_table(["Project", "Planted bugs", "Fail", "With the right pointer"], wrong),
    )
    return "\n\n".join(tables)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.projects", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="judgings at a time (default: 1)")
    parser.add_argument("--first-seed", type=int, default=2000, help="tune below 1000")
    parser.add_argument("--only", choices=BUGS, help="renew only this project's rows")
    options = parser.parse_args()
    work = []
    for project in [options.only] if options.only else BUGS:
        counts = {_WORKED: 20} | ({_PEERS[project]: 3} if project in _PEERS else {})
        counts |= dict.fromkeys([*STYLES[project], *BUGS[project]], 1)
        work += [(project, n, options.first_seed + i) for n in counts for i in range(counts[n])]
    verdicts: Verdicts = {(project, name): [] for project, name, _ in work}
    with closing(Executor("processes", options.jobs)) as executor:
        for index, outcome in executor.outcomes([partial(_judged, *one) for one in work]):
            if isinstance(outcome, Failure):
                raise SystemExit(outcome.text)
            verdicts[work[index][:2]].append(outcome)
            print(
                *work[index], f"{outcome[1]:.0f} s", outcome[0] or "passed", sep=" | ", flush=True
            )
    publish("projects", _tables(verdicts))


if __name__ == "__main__":
    main()
