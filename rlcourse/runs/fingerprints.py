"""What a lesson's code is, and what an environment and an agent do, as data that can be compared.

They are taken at a save and at a load, never during an update.
"""

import json
import warnings
from contextlib import closing, suppress
from hashlib import sha256
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import VectorEnv

from rlcourse._util import devices
from rlcourse._util.seeding import Isolation
from rlcourse.agent import BaseAgent, acting
from rlcourse.distributions import Exploring, mode_of
from rlcourse.envs.make import make_env
from rlcourse.envs.spaces import ActionCodec, ObservationCodec
from rlcourse.envs.spec import EnvSource
from rlcourse.envs.sync import checked_reset, checked_step
from rlcourse.envs.wrappers import layers_of
from rlcourse.runs.own_code import CodeScan, checksum
from rlcourse.runs.registry import Lesson, find_lesson, is_lesson

Fingerprint = dict[str, Any]  # hashes of "code", the "values" of constants, and a short "play"
_EPISODES, _STEPS = 4, 12  # short, so that another processor's rounding has no time to grow
_PASSIVE = ("OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo")
_IGNORED = ("render", "screen", "window", "metadata", "np_random", "_saved_kwargs", "_cached_spec")


def of_lesson(lesson: Lesson) -> Fingerprint:
    """What is the user's own in it. A notebook's unedited cells are the course's."""
    own, stock = CodeScan(data=False), CodeScan()
    for name, part in lesson._asdict().items():
        own.visit(name, part)
    if (own.code or own.constants) and is_lesson(title := lesson.Config.lesson):
        stock = CodeScan(module=f"rlcourse.lessons.{title}", data=False)
        for name, part in find_lesson(title)._asdict().items():
            stock.visit(name, part)
    usual = stock.constants
    return {
        "code": {name: text for name, text in own.code.items() if text not in stock.code.values()},
        "values": {name: v for name, v in own.constants.items() if v != usual.get(name)},
    }


def of_env(env: EnvSource) -> Fingerprint:
    """It is made and played twice, and only what comes out the same both times is kept."""
    first, second = _examine(env), _examine(env)
    steady = {key: v for key, v in first["values"].items() if second["values"].get(key) == v}
    play = first["play"] if first["play"] == second["play"] else {}
    return first | {"values": steady, "play": play}


def _examine(source: EnvSource) -> Fingerprint:
    scan, play = CodeScan(), {}
    # An environment that fails here fails in training too, which explains it better.
    with (
        suppress(Exception),
        warnings.catch_warnings(action="ignore"),
        Isolation(0).active(),
        closing(make_env(source)) as env,
    ):
        for layer in layers_of(env):
            scan.visit("", type(layer))
            for key, value in vars(layer).items():
                is_env = isinstance(value, gymnasium.Env | VectorEnv)
                if not is_env and not any(word in key for word in _IGNORED):
                    scan.visit(f"{type(layer).__name__}.{key}", value)
        names = (type(layer).__name__ for layer in layers_of(env))
        scan.visit("its wrappers", " ".join(name for name in names if name not in _PASSIVE))
        play = _play(env)
    return {"code": scan.code, "values": scan.constants, "play": play}


def _play(env: gymnasium.Env[Any, Any]) -> dict[str, Any]:
    """With actions from a formula, which no version of NumPy's generators can change."""
    seen, actions = ObservationCodec(env.observation_space), ActionCodec(env.action_space)
    waves = np.sin(np.arange(_EPISODES * _STEPS) ** 2 * 0.7)[:, None]
    waves = np.sin(9 * waves + np.arange(len(actions.choices) or actions.outputs))
    drawn = waves if actions.continuous else np.floor((waves + 1) * 499) % actions.choices
    chosen = iter(actions.unbatch(actions.decode(drawn)))
    sums, rewards, endings = [], [], []

    def note(observation: Any) -> None:
        row = seen.encode(observation).astype(float)
        sums.extend([checksum(row), np.abs(row).sum()])

    for seed in range(_EPISODES):
        note(checked_reset(env, seed)[0])
        for _ in range(_STEPS):
            observation, reward, terminated, truncated, _ = checked_step(env, next(chosen))
            note(observation)
            rewards.append(reward)
            endings.append(terminated + 2 * truncated)
            if terminated or truncated:
                note(checked_reset(env, None)[0])
    return {"its observations": sums, "its rewards": rewards, "its endings": endings}


def of_text(texts: dict[str, Any], reward: Any = None) -> Fingerprint:
    """The counterpart of `of_env` for a language model's task. The reward is not called."""
    scan = CodeScan()
    scan.visit("its reward", reward)
    hashes = {name: sha256(json.dumps(t).encode()).hexdigest()[:12] for name, t in texts.items()}
    return {"code": scan.code, "values": scan.constants | hashes, "play": {}}


def of_game(game: Any, boards: list[np.ndarray]) -> Fingerprint:
    """The counterpart of `of_env` for a game, given the boards of one seeded trial."""
    scan = CodeScan()
    scan.visit("", type(game))
    scan.attributes(type(game).__name__, {k: v for k, v in vars(game).items() if k != "task_id"})
    play = {"its boards": [checksum(board) for board in boards]}
    return {"code": scan.code, "values": scan.constants, "play": play}


def lesson_changes(then: Fingerprint, now: Fingerprint) -> list[str]:
    if None in then["code"].values():  # it was the user's, and no more is known
        return [] if now["code"] or now["values"] else list(then["code"])
    return _code_changes(then, now) or sorted(then["values"].keys() ^ now["values"].keys())


def env_changes(then: Fingerprint, now: Fingerprint) -> list[str]:
    played = _differing(then["play"], now["play"], 1e-3)
    return played + (_code_changes(then, now) if then["values"] and now["values"] else [])


def _code_changes(then: Fingerprint, now: Fingerprint) -> list[str]:
    """A function that was only renamed has not changed. One that calls it has."""
    before, after = ({}, {}) if None in then["code"].values() else (then["code"], now["code"])
    gone = [name for name, digest in before.items() if digest not in after.values()]
    new = [name for name, digest in after.items() if digest not in before.values()]
    return [*dict.fromkeys(gone + new + _differing(then["values"], now["values"], 1e-6))]


def _differing(then: dict[str, Any], now: dict[str, Any], tolerance: float) -> list[str]:
    def same(old: Any, new: Any) -> bool:
        if isinstance(old, str) or isinstance(new, str) or len(old) != len(new):
            return bool(old == new)
        floor = tolerance * np.abs(np.nan_to_num(old)).max(initial=0) / 10
        return np.allclose(old, new, rtol=tolerance, atol=floor, equal_nan=True)

    return [name for name in then if name in now and not same(then[name], now[name])]


def of_agent(agent: BaseAgent, observations: torch.Tensor) -> dict[str, np.ndarray]:
    """Empty for a policy that is no function of the observation alone."""
    with suppress(Exception):
        rows = observations.numpy(force=True)
        first = _answers(agent, rows, None, 0)
        if np.array_equal(first["answers"], _answers(agent, rows, first["actions"], 1)["answers"]):
            return first | {"observations": rows}
    return {}


def _answers(agent: BaseAgent, rows: np.ndarray, actions: Any, seed: int) -> dict[str, np.ndarray]:
    """Action values, the greedy action and its density there, or the chance of given choices."""
    device = devices.of(agent)
    with Isolation(seed, device).active(), torch.no_grad(), devices.default(device), acting(agent):
        policy = agent.policy(torch.as_tensor(rows))
        if isinstance(policy, Exploring):  # its chances jump where rounding breaks a tie
            chosen, answers = policy.mode(), policy.q_values
        elif (chosen := mode_of(policy)).is_floating_point():
            inside = (chosen.abs() < 0.99).all(-1)  # on a bound, rounding decides the density
            density = policy.log_prob(chosen).reshape(len(chosen), -1).sum(-1)
            answers = torch.cat([chosen, (density * inside)[:, None] / 10], -1)
        else:
            chosen = policy.sample() if actions is None else torch.as_tensor(actions)
            answers = policy.log_prob(chosen)
    found = {"actions": chosen.numpy(force=True), "answers": answers.numpy(force=True)}
    return found | {"on_cpu": np.array(device == devices.CPU)}


def acts_the_same(agent: BaseAgent, then: dict[str, np.ndarray]) -> bool:
    if not then:
        return True
    try:
        now = _answers(agent, then["observations"], then["actions"], 0)
    except Exception:
        return False
    old, new = then["answers"], now["answers"]
    # A young policy hardly depends on its input, so a small difference is already a large part.
    tolerance = np.clip(np.ptp(old, axis=0).max() / 100, 1e-5, 1e-3)
    tolerance = tolerance if then["on_cpu"] and now["on_cpu"] else 3e-2
    return old.shape == new.shape and np.allclose(old, new, tolerance, tolerance)
