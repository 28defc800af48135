"""d3rlpy's side of offline.py. It runs in another environment, so it imports nothing of ours."""

import json
import sys
import time
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np


def _like_ours(d3rlpy: Any, ours: dict[str, Any], rewards: np.ndarray) -> dict[str, Any]:
    layers = d3rlpy.models.VectorEncoderFactory([ours["hidden_size"]] * ours["hidden_layers"])
    return {
        **{f"{part}_encoder_factory": layers for part in ("actor", "critic", "value")},
        **{f"{part}_learning_rate": ours["learning_rate"] for part in ("actor", "critic")},
        **{name: ours[name] for name in ("batch_size", "gamma", "tau", "expectile")},
        "weight_temp": ours["beta"],
        "max_weight": ours["weight_cap"],
        "reward_scaler": d3rlpy.preprocessing.MultiplyRewardScaler(np.mean(rewards**2) ** -0.5),
    }


def main() -> None:
    d3rlpy, settings, log = import_module("d3rlpy"), json.loads(sys.argv[1]), np.load("log.npz")
    d3rlpy.seed(seed := settings["seed"])
    columns = ("observations", "actions", "rewards", "terminations", "truncations")
    dataset = d3rlpy.dataset.MDPDataset(*(log[name] for name in columns))
    learner = d3rlpy.algos.IQLConfig(
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        **_like_ours(d3rlpy, settings, log["rewards"]) if "beta" in settings else {},
    ).create()
    began, steps = time.perf_counter(), settings["total_steps"]
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    learner.fit(dataset, n_steps=steps, n_steps_per_epoch=steps, **quiet)
    seconds, total, env = time.perf_counter() - began, 0.0, gymnasium.make("Pendulum-v1")
    for start in range(20 * seed, 20 * seed + 20):
        (seen, _), over = env.reset(seed=start), False
        while not over:
            seen, reward, _, over, _ = env.step(learner.predict(seen[None])[0])
            total += float(reward)
    print(json.dumps([total / 20, seconds]))


if __name__ == "__main__":
    main()
