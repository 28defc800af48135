"""Train each lesson's presets on ten seeds. Writes the reference bands and their table in the docs.

Each run gets a fresh process and one thread, besides any workers.
Use a quiet machine: the times are reported.
"""

import argparse
import json
import re
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import gymnasium
import numpy as np

import rlcourse
from rlcourse.catalog import LESSONS, find_lesson
from rlcourse.demos import DemoConfig, shipped
from rlcourse.experiments import curves
from rlcourse.reference import Band, file_name, reference_band
from rlcourse.runs.history import History
from rlcourse.workers import WorkerConfig

ROOT = Path(__file__).resolve().parent.parent
REFERENCE = ROOT / "rlcourse" / "reference"
SEEDS = range(1000, 1010)  # never tune on these
TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200, "Acrobot-v1": -100, "KeyDoor-v0": 0.9}
TARGETS["MinAtar/Breakout-v1"] = 8
LESSON_TARGETS = {("reinforce", "CartPole-v1"): 400, ("impala", "Pendulum-v1"): -250}
SLOW = ("MinAtar/Breakout-v1",)  # these get three seeds, and a film for the lesson to show
# Pong needs a GPU, and the others are in tools/published.py.
NO_BAND = ("Atari/Pong-v5", "LunarLander-v3", "LunarLanderContinuous-v3", "Hopper-v5", "Reacher-v5")


def target(lesson: str, task: str) -> float:
    if not issubclass(find_lesson(lesson).Config, DemoConfig):
        return LESSON_TARGETS.get((lesson, task), TARGETS[task])
    low, high = landmarks(task, shipped(task)).values()
    score = 0.9 if lesson == "bc" or task == "Pendulum-v1" else 0.8
    return float(f"{low + score * (high - low):.3g}")


@cache
def landmarks(task: str, demos: Path) -> dict[str, float]:
    """The mean returns that count as 0 and as 1 for an imitator."""
    actions = gymnasium.make(task).action_space
    actions.seed(0)
    at_random = rlcourse.record(lambda _: actions.sample(), task, episodes=100)
    with np.load(demos) as shown:
        return {
            name: round(float(d["rewards"].sum() / (d["terminations"] | d["truncations"]).sum()), 2)
            for name, d in {"at_random": at_random, "demonstrator": shown}.items()
        }


def benchmarked(lesson: str) -> list[str]:
    return [task for task in find_lesson(lesson).Config.presets if task not in NO_BAND]


def peak_megabytes() -> float:
    if sys.platform == "win32":
        return float("nan")
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def _one_run(lesson: str, task: str, seed: int) -> tuple[History, float, float]:
    run = rlcourse.train(lesson, task, seed=seed, progress=False, device="cpu")
    if run.interrupted:
        raise KeyboardInterrupt
    if task in SLOW and seed == SEEDS[0]:
        from rlcourse.display import replay  # not for the others, whose memory it would inflate

        (REFERENCE / file_name(lesson, task, "gif")).write_bytes(replay(run).gif)
    # Each run gets its own 20 starts, so that no one lucky or unlucky set colours all scores.
    return run.history, run.evaluate(20, seed=20 * seed).mean, peak_megabytes()


def measure(lesson: str, task: str, jobs: int) -> Band:
    seeds = SEEDS[:3] if task in SLOW else SEEDS
    jobs = 1 if issubclass(find_lesson(lesson).Config, WorkerConfig) else jobs
    with ProcessPoolExecutor(jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        futures = [pool.submit(_one_run, lesson, task, seed) for seed in seeds]
        histories, scores, megabytes = zip(*(future.result() for future in futures), strict=True)
    steps, returns = curves(list(histories), "return", 150)
    return Band(
        settings=vars(find_lesson(lesson).Config.for_task(task)),
        seeds=list(seeds),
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
                goal = target(lesson, task)
                reached = sum(score >= goal for score in band.scores)
                lines.append(
                    f"| {lesson} | {task} | {band.settings['total_steps']:,} | {goal:g} "
                    f"| {reached} of {len(band.seeds)} | {statistics.median(band.scores):.4g} "
                    f"| {min(band.scores):.4g} | {statistics.median(band.seconds):.1f} "
                    f"| {max(band.megabytes):.0f} |"
                )
    return "\n".join(lines)


def publish(name: str, markdown: str) -> None:
    """Replace what stands between a pair of markers in the docs."""
    page = ROOT / "docs" / "benchmarks.md"
    marked = re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end {name} -->)", re.DOTALL)
    page.write_text(marked.sub(markdown + "\n", page.read_text(encoding="utf-8")), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmark", description=__doc__)
    parser.add_argument("lessons", nargs="*", metavar="LESSON", help="default: all")
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time (default: 1)")
    parser.add_argument("--task", metavar="ID", help="only the presets for this task")
    options = parser.parse_args()
    for lesson in options.lessons or LESSONS:
        for task in benchmarked(lesson):
            if options.task not in (None, task):
                continue
            band = measure(lesson, task, options.jobs)
            path = REFERENCE / file_name(lesson, task, "json")
            path.write_text(json.dumps(asdict(band)) + "\n", encoding="utf-8")
            print(lesson, task, band.scores, f"{statistics.median(band.seconds):.1f} s", flush=True)
    publish("bands", table())


if __name__ == "__main__":
    main()
