"""Train each lesson's presets on ten seeds. Writes the reference bands and their table in the docs.

Each run gets a fresh process and one thread. Use a quiet machine: the times are reported.
"""

import argparse
import json
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import rlcourse
from rlcourse.catalog import LESSONS, find_lesson
from rlcourse.experiments import curves
from rlcourse.reference import Band, reference_band
from rlcourse.runs.history import History

ROOT = Path(__file__).resolve().parent.parent
SEEDS = range(1000, 1010)  # never tune on these
TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100, "KeyDoor-v0": 0.9}
LESSON_TARGETS = {("reinforce", "CartPole-v1"): 400}


def _peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def _one_run(lesson: str, task: str, seed: int) -> tuple[History, float, float]:
    run = rlcourse.train(lesson, task, seed=seed, progress=False)
    if run.interrupted:
        raise KeyboardInterrupt
    # Each run gets its own 20 starts, so that no one lucky or unlucky set colours all scores.
    return run.history, run.evaluate(20, seed=20 * seed).mean, _peak_megabytes()


def measure(lesson: str, task: str, jobs: int) -> Band:
    with ProcessPoolExecutor(jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        futures = [pool.submit(_one_run, lesson, task, seed) for seed in SEEDS]
        histories, scores, megabytes = zip(*(future.result() for future in futures), strict=True)
    steps, returns = curves(list(histories), "return", 150)
    return Band(
        settings=vars(find_lesson(lesson).Config.for_task(task)),
        seeds=list(SEEDS),
        scores=np.round(scores, 2).tolist(),
        seconds=[round(history.seconds, 2) for history in histories],
        megabytes=np.round(megabytes).tolist(),
        steps=steps.round().tolist(),
        low=returns.min(0).round(2).tolist(),
        high=returns.max(0).round(2).tolist(),
    )


def table() -> str:
    """The shipped bands as Markdown."""
    lines = [
        "| Lesson | Task | Steps | Target | Seeds at target | Median | Lowest | Seconds | MB |",
        "|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for lesson in LESSONS:
        for task in find_lesson(lesson).Config.presets:
            if band := reference_band(lesson, task):
                target = LESSON_TARGETS.get((lesson, task), TARGETS[task])
                reached = sum(score >= target for score in band.scores)
                lines.append(
                    f"| {lesson} | {task} | {band.settings['total_steps']:,} | {target} "
                    f"| {reached} of {len(band.seeds)} | {statistics.median(band.scores):.4g} "
                    f"| {min(band.scores):.4g} | {statistics.median(band.seconds):.1f} "
                    f"| {max(band.megabytes):.0f} |"
                )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    options = parser.parse_args()
    for lesson in options.lessons or LESSONS:
        for task in find_lesson(lesson).Config.presets:
            band = measure(lesson, task, options.jobs)
            path = ROOT / "rlcourse" / "reference" / f"{lesson}.{task}.json"
            path.write_text(json.dumps(asdict(band)) + "\n", encoding="utf-8")
            print(lesson, task, band.scores, f"{statistics.median(band.seconds):.1f} s", flush=True)
    page = ROOT / "docs" / "benchmarks.md"
    marked = re.compile(r"(?<=<!-- bands -->\n).*?(?=<!-- end bands -->)", re.DOTALL)
    page.write_text(marked.sub(table() + "\n", page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
