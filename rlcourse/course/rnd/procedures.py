"""The exercises of RND that work on an agent: the two streams of advantages, and the update."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlcourse.course.checks.procedure import Cases, Effects, Procedure, slips
from rlcourse.course.checks.stand_ins import CHOICES, agent_of, reported, rollout_of, tensors
from rlcourse.data import Rollout, mean_metrics
from rlcourse.losses import clipped_policy_loss, value_loss
from rlcourse.optim import decayed
from rlcourse.returns import gae


def endless(bonuses: Tensor, values: Tensor, *, gamma: float, lam: float, slip: str = "") -> Tensor:
    now, later = (values[1:], values[:-1]) if slip == "swapped" else (values[:-1], values[1:])
    errors = bonuses + gamma * {"same": now, "ended": torch.zeros_like(now)}.get(slip, later) - now
    fading = (gamma * lam * (slip not in ("one step", "ended"))) ** torch.arange(len(errors))
    sums = torch.stack([fading[: len(errors) - t] @ errors[t:] for t in range(len(errors))])
    return sums + now * (slip == "targets")


def _streams_case(_: int) -> dict[str, Any]:
    settings = {"gamma": 0.9, "bonus_gamma": 0.6, "lam": 0.8, "bonus_weight": 2.0}
    agent, config = agent_of("rnd", CHOICES, **settings)
    agent.reward_scaler.update(rollout := rollout_of(CHOICES), 0.9)
    given = {"rollout": rollout, "bonuses": torch.randn(6, 2), "following": torch.randn(2, 3)}
    return {"agent": agent, **given, "config": config}


@torch.no_grad()
def _streams(
    agent: Any, rollout: Rollout, bonuses: Tensor, following: Tensor, config: Any, slip: str = ""
) -> tuple[Tensor, Tensor]:
    values = agent.values(torch.cat([rollout.observations, following[None]]))
    own, other = values.unbind(-1)
    later = own[1:] if slip == "shifted" else agent.values(rollout.next_observations)[..., 0]
    ends = [flags & (slip != "no ends") for flags in (rollout.terminated, rollout.truncated)]
    rewards = rollout.rewards if slip == "unscaled" else agent.reward_scaler(rollout.rewards)
    paid = gae(rewards, own[:-1], later, *ends, gamma=config.gamma, lam=config.lam)
    gamma = config.gamma if slip == "one gamma" else config.bonus_gamma
    novel = endless(bonuses, own if slip == "one head" else other, gamma=gamma, lam=config.lam)
    weight = {"no weight": 1, "constant": config.bonus_weight}.get(slip, 0.6 * config.bonus_weight)
    both = torch.stack([paid, novel * (weight if slip == "weighted" else 1)], -1)
    bases = values[1:] if slip == "next values" else values[:-1]
    if slip == "next bonus value":
        bases = torch.stack([own[:-1], other[1:]], -1)
    return paid + weight * novel, both + bases * (slip != "no values")


def _of_streams(found: Any, *_: Any) -> Effects:
    advantages, targets = tensors(found, 2, "the advantages, and the targets")
    return {"the tensor of targets": targets, "the tensor of advantages": advantages}


def _update_case(number: int) -> dict[str, Any]:
    """The second takes no real step, so that the order of the minibatches cannot matter."""
    settings = {"epochs": 2, "clip": 0.3, "entropy_weight": 0.4, "value_weight": 0.7}
    settings |= {"policy_weight": 1.3, "clip_floor": 0.2, "max_grad_norm": 90.0}
    settings |= {"learning_rate": (0.1, 0)[number % 2], "minibatch_size": (12, 4)[number % 2]}
    agent, config = agent_of("rnd", CHOICES, **settings)
    seen, actions = 2 + 3 * torch.randn(2, 12, 3), torch.randint(3, (12,))
    log_ratios = torch.linspace(-0.45, 0.45, 12)  # inside the clip, outside, and where it shrinks
    old = agent.policy(seen[0]).log_prob(actions).detach() - log_ratios
    columns = *seen, actions, old, torch.randn(12), torch.randn(12, 2)
    samples = import_module("rlcourse.lessons.rnd").Samples(*columns)
    return {"agent": agent, "samples": samples, "config": config}


def _update(agent: Any, samples: Any, config: Any, slip: str = "") -> Any:
    rate = decayed(config.learning_rate, config.learning_rate_floor, 0.4)
    progress = 0 if slip == "undecayed" else 0.4
    undecided, reports = decayed(config.entropy_weight, config.entropy_floor, progress), []
    clip = decayed(
        config.clip, config.clip_floor, 0 if slip in ("first clip", "no options") else 0.4
    )
    weight = 1 if slip in ("unweighted", "no options") else config.policy_weight
    for _ in range(1 if slip == "one epoch" else config.epochs):
        for rows in torch.randperm(12).split(12 if slip == "whole" else config.minibatch_size):
            seen, later, actions, old, advantages, targets = (part[rows] for part in samples)
            policy, heads = agent.policy(seen), slice(1 if slip == "one head" else 2)
            ratios, entropy = (policy.log_prob(actions) - old).exp(), policy.entropy().mean()
            critic = value_loss(agent.values(seen)[:, heads], targets[:, heads])
            loss = weight * clipped_policy_loss(ratios, advantages, clip)
            loss += config.value_weight * critic * (2 if slip == "added" else 1)
            loss += undecided * entropy * (1 if slip == "entropy" else -1)
            novelty = agent.novelty(seen if slip == "before" else later).mean()
            loss += novelty * {"no predictor": 0, "sign": -1}.get(slip, 1)
            agent.optimizer.minimize(loss, rate, config.max_grad_norm)
            ppo = import_module("rlcourse.lessons.ppo")
            reports.append(ppo.diagnostics(ratios, entropy, clip))
    return mean_metrics(reports)


def _of_update(metrics: Any, agent: Any, *_: Any) -> Effects:
    return {
        **agent.optimizer.arguments(),
        "the predictor's gradient": agent.optimizer.gradient(agent.predictor),
        "the critic's gradient": agent.optimizer.gradient(agent.critic),
        "the actor's gradient": agent.optimizer.gradient(agent.actor),
        **agent.optimizer.repeats(
            actor=agent.actor, critic=agent.critic, predictor=agent.predictor
        ),
        **reported(metrics, "approximate_kl", "clip_fraction", "entropy"),
    }


EXERCISES = {
    "advantages_and_targets": Procedure(
        _streams,
        Cases(_streams_case, 2),
        slips(
            _streams,
            {
                "shifted": "The extrinsic advantages bootstrap from the next row of `values`. "
                "After a truncation that row is from a new episode. Use "
                "agent.values(rollout.next_observations).",
                "no ends": "The extrinsic advantages ignore the episodes' ends. Give gae `*ends`.",
                "unscaled": "The rewards are not scaled. Use `rewards`, which are.",
                "one gamma": "The bonus is discounted by gamma. Use config.bonus_gamma.",
                "one head": "The intrinsic advantages use the extrinsic head. Use values[..., 1].",
                "no weight": "The bonus's advantages are not multiplied by `weight`.",
                "constant": "This is the weight at the start. Use `weight`, which has decayed.",
                "weighted": "The targets include `weight`. Only the actor's advantages should.",
                "no values": "The targets are only the advantages. Add the values to them.",
                "next values": "The targets add the advantages to the next step's values. Add "
                "them to the values of the same step, values[:-1].",
                "next bonus value": "The bonus's target adds its advantage to the next step's "
                "value. Add it to the value of the same step, values[:-1, :, 1].",
            },
        ),
        observe=_of_streams,
        shape_hint="values is [T + 1, N, 2]. values[:-1, :, 0] is the reward's head at each step.",
    ),
    "update": Procedure(
        _update,
        Cases(_update_case, 2),
        slips(
            _update,
            {
                "one epoch": "This makes one pass. Make config.epochs of them.",
                "whole": "Each step takes all the rows. Take `size` of them at a time.",
                "one head": "Only the reward's head learns. Give value_loss both columns.",
                "added": "The two heads' losses are added. Call value_loss once, on both columns.",
                "entropy": "The entropy is added to the loss. Subtract it.",
                "undecayed": "The entropy's weight has not decayed. Use `entropy_weight`.",
                "first clip": "config.clip is the clip at the run's start. Use `clip`.",
                "unweighted": "config.policy_weight is ignored. It multiplies the actor's loss.",
                "no options": "Two options are ignored. Use `clip` in place of config.clip, and "
                "multiply the actor's loss by config.policy_weight.",
                "before": "The predictor is trained on `observations`. The bonus was paid for "
                "`next_observations`, so train it on those.",
                "no predictor": "The predictor does not learn, so nothing ever stops being new.",
                "sign": "The predictor's error is subtracted. The actor seeks that error, but the "
                "predictor must make it small.",
            },
        ),
        observe=_of_update,
    ),
}
