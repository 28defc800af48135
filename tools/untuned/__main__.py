"""Train each lesson with its defaults on the suite's tasks, and rewrite its row in the docs."""

import argparse
import statistics
from functools import partial

from rlcourse.course import SPECS
from rlcourse.sweeps import over_seeds
from tools.benchmark import SEEDS
from tools.pages import markdown_table, publish, published_rows
from tools.untuned.scores import applies, score
from tools.untuned.tasks import TASKS


def row(lesson: str, seeds: range) -> list[str]:
    trials = {task: partial(score, lesson, task) for task in TASKS if applies(lesson, task)}
    cells = {
        task: f"{statistics.median(scores):.2f}" + f" ({min(scores):.2f})" * (len(seeds) > 1)
        for task, scores in over_seeds(trials, seeds).items()
    }
    return [lesson, *(cells.get(task, "") for task in TASKS)]


PLAYERS = [name for name, spec in SPECS.items() if spec.actions]  # of Gymnasium's environments


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.untuned", description=__doc__)
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all")
    parser.add_argument("--seeds", type=int, default=3, choices=range(1, len(SEEDS) + 1))
    options = parser.parse_args()
    if unknown := set(options.lessons) - set(PLAYERS):
        parser.error(f"no lesson {', '.join(sorted(unknown))}: choose from {', '.join(PLAYERS)}")
    header, rows = ["Lesson", *TASKS], {}
    print(*header, sep=" | ")
    for lesson in options.lessons or PLAYERS:
        if any(applies(lesson, task) for task in TASKS):
            rows[lesson] = row(lesson, SEEDS[: options.seeds])
            print(*rows[lesson], sep=" | ", flush=True)
    rows = {cells[0]: cells for cells in published_rows("suite")} | rows
    publish("suite", markdown_table(header, [rows[name] for name in PLAYERS if name in rows]))


if __name__ == "__main__":
    main()
