"""Train a real model with GRPO (learn), or time a few steps beside TRL's trainer (speed)."""

import argparse
import os
import time
from tempfile import TemporaryDirectory

import torch

import rlcourse
from tools.memory import peak_megabytes
from tools.pages import markdown_table, publish
from tools.real_model import peer
from tools.real_model.task import MAX_TOKENS, MODEL, additions

SEED, TIMED_STEPS = 2000, 3


def _start() -> rlcourse.Run:
    return rlcourse.start(
        "grpo", additions(), seed=SEED, model=MODEL, max_tokens=MAX_TOKENS, device="cpu"
    )


def learn() -> None:
    run, rows = _start(), []
    for stop in (0, run.config.total_steps // 3, run.config.total_steps):
        for progress in run.until(stop) if stop else ():
            print(progress, *run.samples[:2], sep="\n  ", flush=True)
        score = run.evaluate(len(run.env.held_out))
        rows.append([f"{run.step:,}", f"{run.history.seconds / 60:.1f}", f"{score.mean:.3f}"])
        rows[-1] += [str(score.cut_off), f"{peak_megabytes():,.0f}"]
        print(rows[-1], repr(run.act(run.env.held_out[0])), flush=True)
    header = ["Completions", "Minutes", "Held-out reward", "Cut off, of 200", "Peak MB"]
    publish("real model", markdown_table(header, rows))


def speed() -> None:
    run = _start()
    for _ in zip(range(TIMED_STEPS), run, strict=False):
        pass
    with TemporaryDirectory() as folder:
        trainer = peer.grpo_trainer(run.env, run.config, folder, TIMED_STEPS)
        began = time.perf_counter()
        trainer.train()
        seconds = {"rlcourse": run.history.seconds, "TRL": time.perf_counter() - began}
    rows = [[name, f"{total / TIMED_STEPS:.1f}"] for name, total in seconds.items()]
    publish("real speed", markdown_table(["Trainer", "Seconds per step"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tools.real_model", description=__doc__)
    parser.add_argument("what", choices=("learn", "speed"))
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    torch.set_num_threads(1)
    {"learn": learn, "speed": speed}[parser.parse_args().what]()
