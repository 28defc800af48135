"""The exercises of lesson 03 that work on an agent: storing an episode, imitating, the update."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import torch

from rlcourse.buffers import Episode
from rlcourse.course.a2c import procedures as a2c
from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import CHOICES, RANGES, RAW, agent_of, reported, rollout_of
from rlcourse.data import Metrics, Rollout, mean_metrics
from rlcourse.losses import policy_gradient_loss
from rlcourse.optim import decayed
from rlcourse.replay import importance_weights
from rlcourse.returns import reward_to_go

_SETTINGS = a2c.SETTINGS | {"sil_policy_weight": 1.5, "sil_value_weight": 0.3, "sil_updates": 3}
_SETTINGS |= {"batch_size": 10, "buffer_size": 40, "priority_exponent": 0.8}
_SETTINGS |= {"importance_exponent": 0.45}


def _agent(number: int, **settings: Any) -> tuple[Any, Rollout, Any]:
    actions = (CHOICES, RANGES)[number % 2]
    agent, config = agent_of("sil", actions, **_SETTINGS | settings)
    agent.reward_scaler.mean_square.fill_(9.0)
    return agent, rollout_of(actions), config


def _episode_case(number: int) -> dict[str, Any]:
    agent, rollout, config = _agent(number)
    columns = rollout.observations[:, 0], rollout.actions[:, 0], rollout.rewards[:, 0]
    episode = Episode(*columns, rollout.next_observations[-1, 0], terminated=number % 2 == 0)
    return {"agent": agent, "episode": episode, "config": config}


@torch.no_grad()
def _remember(agent: Any, episode: Episode, config: Any, slip: str = "") -> None:
    def value(observations: torch.Tensor) -> torch.Tensor:
        return agent.network.value(
            observations if slip == "raw" else agent.normalizer(observations)
        )

    last = episode.observations[-1] if slip == "last acted in" else episode.final_observation
    ends = {"never": True, "always": False}.get(slip, episode.terminated)
    final = value(last[None]) * (not ends) * (1 if slip == "unit" else agent.reward_scaler.unit)
    returns = reward_to_go(torch.cat([episode.rewards, final])[:, None], config.gamma)[:-1, 0]
    scaled = agent.reward_scaler(returns)
    gaps = (returns if slip == "unscaled" else scaled) - value(episode.observations)
    seen = agent.normalizer(episode.observations) if slip == "normalised" else episode.observations
    priorities = gaps.abs() if slip == "both signs" else gaps.relu()
    agent.replay.add(seen, episode.actions, scaled if slip == "scaled" else returns, priorities)


def _stored(agent: Any) -> Effects:
    state = agent.replay.state_dict()
    state["priorities"] = state["priorities"] ** (1 / _SETTINGS["priority_exponent"])
    columns = ("observations", "actions", "returns", "priorities")
    return {"the number of rows in the replay": len(agent.replay)} | {
        f"the replay's column of {name}": state[name] for name in columns
    }


def _replay_case(number: int) -> dict[str, Any]:
    """In every third, no row beats the critic."""
    agent, rollout, config = _agent(number)
    returns = rollout.rewards.flatten() - 100 * (number % 3 == 2)
    rows = rollout.observations.flatten(0, 1), rollout.actions.flatten(0, 1), returns
    agent.replay.add(*rows, 0.2 + torch.rand(12))
    return {"agent": agent, "config": config}


def _imitate(agent: Any, config: Any, slip: str = "") -> Metrics:
    batch = agent.replay.sample(config.batch_size)
    exponent = {"flat": 0, "eta": config.priority_exponent}.get(slip, config.importance_exponent)
    weights = importance_weights(batch.probabilities, exponent)
    inputs = batch.observations if slip == "raw" else agent.normalizer(batch.observations)
    policy, values = agent.network(inputs)
    returns = batch.returns if slip == "unscaled" else agent.reward_scaler(batch.returns)
    gaps = (returns - values).relu()
    if slip != "stale" and (gaps.any() or slip != "only with a step"):
        agent.replay.set_priorities(batch.rows, gaps)
    if {"always": True, "all rows": gaps.all()}.get(slip, gaps.any()):
        actor = policy_gradient_loss(policy.log_prob(batch.actions), weights * gaps)
        weight = config.value_weight if slip == "weight" else config.sil_value_weight
        errors = (values - returns).relu() if slip == "swapped" else gaps
        critic = 0.5 * (weights * errors.square()).mean()
        rate = decayed(config.learning_rate, config.learning_rate_floor, agent.step / 1000)
        loss = config.sil_policy_weight * actor + weight * critic
        agent.optimizer.minimize(loss, rate, config.max_grad_norm * (slip != "no clip"))
    return {"clipped_advantage": gaps.mean(), "useful_fraction": (gaps > 0).float().mean()}


def _of_imitation(metrics: Any, agent: Any, _: Any) -> Effects:
    found = reported(metrics, "clipped_advantage", "useful_fraction")
    return {**a2c.effects(agent), **_stored(agent), **found}


def _rollout_case(number: int) -> dict[str, Any]:
    """The second is on PPO. In the next two no episode ends, and in the last some are stored."""
    agent, rollout, config = _agent(
        number, **({"base": "ppo", "epochs": 2} if number % 4 == 1 else {})
    )
    if number % 4 == 3:
        agent = _replay_case(1)["agent"]
    if number % 4 >= 2:
        never = rollout.terminated & False
        rollout = replace(rollout, terminated=never, truncated=never)
    return {"agent": agent, "rollout": rollout, "config": config}


def _update(agent: Any, rollout: Rollout, config: Any, slip: str = "") -> Metrics:
    def on_policy() -> Metrics:
        base = "a2c" if slip == "a2c" else config.base
        lesson = import_module(f"rlcourse.lessons.{base}")
        data = lesson.prepare(agent, rollout, config) if base == "ppo" else rollout
        return lesson.update(agent, data, config)

    metrics = {} if slip in ("late", "remembered first") else on_policy()
    episodes = agent.assembler.add(rollout)
    for episode in episodes[: 1 if slip == "first only" else None]:
        _remember(agent, episode, config)
    metrics = on_policy() if slip == "remembered first" else metrics
    is_due = len(episodes if slip == "after endings" else agent.replay) > 0
    rounds = {"per episode": len(episodes), "full batch": len(agent.replay) >= config.batch_size}
    steps = (1 if slip == "once" else config.sil_updates) * rounds.get(slip, is_due)
    means = mean_metrics([_imitate(agent, config) for _ in range(steps)])
    return means | (metrics or on_policy())


def _of_update(metrics: Any, agent: Any, *_: Any) -> Effects:
    require(isinstance(metrics, dict), "It should return the diagnostics, in one dict.")
    found = reported({"clipped_advantage": -1.0} | metrics, "entropy", "clipped_advantage")
    return {"the number of rows in the replay": 0, **a2c.effects(agent), **_stored(agent), **found}


EXERCISES = {
    "remember": Procedure(
        _remember,
        Cases(_episode_case, 2),
        slips(
            _remember,
            {
                "raw": RAW,
                "never": "A truncated episode gets a final value of 0. Use the critic's.",
                "always": "A terminated episode gets a final value too. There it should be 0.",
                "last acted in": "The final value is that of the last step's own observation. Use "
                "episode.final_observation.",
                "unit": "The final value is in the critic's units, and the rewards are not. "
                "Multiply it by agent.reward_scaler.unit.",
                "unscaled": "The priorities compare raw returns with the critic. Scale the returns "
                "for that, with agent.reward_scaler.",
                "scaled": "The stored returns are scaled. Store them in the environment's units.",
                "normalised": "The stored observations are normalised. Store them as they came.",
                "both signs": "Rows that did worse than expected get a priority too. Clip at 0.",
            },
        ),
        observe=lambda _, agent, *rest: _stored(agent),
    ),
    "imitate": Procedure(
        _imitate,
        Cases(_replay_case, 3),
        slips(
            _imitate,
            {
                "raw": RAW,
                "unscaled": "The returns are not scaled. Pass them through agent.reward_scaler.",
                "flat": "The rows are not weighted. Use importance_weights.",
                "eta": "The weights use priority_exponent. Theirs is config.importance_exponent.",
                "stale": "The drawn rows keep their old priorities. Call set_priorities.",
                "only with a step": "Set the priorities also when you take no step.",
                "always": "It steps even when no row beats the critic. Skip the step then.",
                "all rows": "It steps only if every row beats the critic. One such row is enough, "
                "which you can test with .any().",
                "weight": "The critic's loss has A2C's weight. Use config.sil_value_weight.",
                "swapped": "The critic's loss has the returns and the values swapped. "
                "lower_bound_loss takes the values first.",
                "no clip": a2c.LOSS_SLIPS["no clip"],
            },
        ),
        observe=_of_imitation,
    ),
    "update": Procedure(
        _update,
        Cases(_rollout_case, 4),
        slips(
            _update,
            {
                "late": "The on-policy update comes last, when the policy is no longer the one "
                "that played. Make it first.",
                "remembered first": "The episodes are remembered before the on-policy update. "
                "Make that first.",
                "a2c": "This is always A2C's update. Call `on_policy`.",
                "after endings": "It imitates only if an episode has just ended. Do so whenever "
                "the replay holds any rows.",
                "first only": "Only one episode is remembered. Several can end in a rollout.",
                "per episode": "It imitates for each episode that has ended. Do so after that "
                "loop, config.sil_updates times in all.",
                "full batch": "It does not imitate while the replay holds few rows. Do not wait "
                "for a full batch: a row may be drawn more than once, so one is enough.",
                "once": "It imitates once. Do that config.sil_updates times.",
            },
        ),
        observe=_of_update,
    ),
}
