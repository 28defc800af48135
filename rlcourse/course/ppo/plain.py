"""Lesson 02's second rung: minibatches, and the update in two steps."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlcourse.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.checks.stand_ins import reported
from rlcourse.course.a2c import plain as a2c
from rlcourse.data import Rollout
from rlcourse.losses import clipped_policy_loss, value_loss

_FIELDS = ("inputs", "actions", "old_log_probs", "old_values", "advantages", "targets")


def _groups(rows: int, size: int, slip: str = "") -> list[Tensor]:
    drawn = {"in order": torch.arange(rows), "repeats": torch.randint(rows, (rows,))}
    order = drawn.get(slip, torch.randperm(rows))
    if slip == "count":
        return list(order.chunk(size))
    last = rows - size + 1 if slip == "dropped" else rows
    return [order[start : start + size] for start in range(0, last, size)]


def _of_groups(groups: Any, rows: int, size: int) -> Effects:
    require(groups is not None, "It returned None. Is a return missing?")
    groups = list(groups)
    usable = all(isinstance(g, Tensor) and g.ndim == 1 and g.dtype == torch.int64 for g in groups)
    require(
        groups and usable, "It should return a list or tuple of tensors of integers, each [size]."
    )
    order = torch.cat(groups)
    counts = order.bincount(minlength=rows)
    return {
        "the size of each group": [len(group) for group in groups],
        "whether a row comes twice": bool(counts.max() > 1),
        "whether the rows are from 0 to rows - 1": len(counts) == rows,
        "whether each group is a mix of far-apart rows": bool(
            order[:size].sort()[0].diff().max() > 1
        ),
    }


@torch.no_grad()
def _prepare(agent: Any, rollout: Rollout, config: Any, slip: str = "") -> Any:
    inputs = a2c.inputs_of(agent, rollout, slip)
    policy, values = agent.network(inputs)
    clipped = slip == "clipped" and rollout.actions.is_floating_point()
    log_probs = policy.log_prob(rollout.actions.clamp(-1, 1) if clipped else rollout.actions)
    inputs = rollout.observations if slip == "raw kept" else inputs
    columns = (
        inputs,
        rollout.actions,
        log_probs,
        values,
        *a2c.estimates(agent, rollout, config, slip),
    )
    flat = (column if slip == "unflattened" else column.flatten(0, 1) for column in columns)
    return import_module("rlcourse.lessons.ppo").Samples(*flat)


def _of_samples(samples: Any, agent: Any, *_: Any) -> Effects:
    found: Any = {name: getattr(samples, name, None) for name in _FIELDS}
    require(all(isinstance(x, Tensor) for x in found.values()), "It should return Samples.")
    attached = [name for name, column in found.items() if column.requires_grad]
    require(not attached, f"A gradient can flow into {', '.join(attached)}. Keep @torch.no_grad().")
    if found["inputs"].ndim == 2 and len({len(column) for column in found.values()}) == 1:
        order = found["inputs"][:, 0].argsort()  # any order will do, if all columns share it
        found = {name: column[order] for name, column in found.items()}
    order = ("inputs", "actions", "old_log_probs", "old_values", "targets", "advantages")
    counted = {"the number of rows that the normaliser has counted": agent.normalizer.count}
    return counted | {f"`{name}`": found[name] for name in order}


def _case(number: int) -> dict[str, Any]:
    """With one minibatch the order of the rows is nothing. With several, no weight moves."""
    several = {"minibatch_size": 4, "learning_rate": 1e-9} if number % 3 == 2 else {}
    settings = {"epochs": 3, "minibatch_size": 12, "clip": 0.05} | several
    agent, rollout, config = a2c.case(number, "ppo", **settings).values()
    return {"agent": agent, "samples": _prepare(agent, rollout, config), "config": config}


def _update(agent: Any, samples: Any, config: Any, slip: str = "") -> dict[str, float]:
    count, size = len(samples.inputs), config.minibatch_size
    groups = _groups(count, count if slip == "whole" else size)
    for epoch in range(1 if slip == "one epoch" else config.epochs):
        groups = _groups(count, size) if epoch and slip not in ("same groups", "whole") else groups
        for rows in groups:
            inputs, actions, old, _, advantages, targets = (column[rows] for column in samples)
            policy, values = agent.network(inputs)
            new = policy.log_prob(actions)
            ratios = (new - (new.detach() if slip == "recomputed" else old)).exp()
            ratios = 1 / ratios if slip == "upside down" else ratios
            actor = clipped_policy_loss(
                ratios, advantages, 1e6 if slip == "unclipped" else config.clip
            )
            critic = value_loss(values, values + advantages if slip == "moving" else targets)
            a2c.step(agent, config, (actor, critic, policy.entropy().mean()), slip)
    return {"approximate_kl": 0.0}


def _of_update(metrics: Any, agent: Any, samples: Any, config: Any) -> Effects:
    reported(metrics, "approximate_kl")
    steps = [torch.cat([part.flatten() for part in step]) for step in agent.optimizer.history]
    repeated = config.minibatch_size < len(samples.inputs) and all(
        any(torch.allclose(step, other, atol=1e-5) for other in steps[:3]) for step in steps[3:]
    )
    return {**a2c.effects(agent), "whether every epoch has the same minibatches": repeated}


EXERCISES = {
    "shuffled_groups": Procedure(
        _groups,
        Cases(lambda n: {"rows": (60, 50, 30)[n % 3] + n // 3, "size": (20, 20, 29)[n % 3]}, 3),
        slips(
            _groups,
            {
                "in order": "The rows are not shuffled, so a minibatch holds neighbours in time.",
                "repeats": "Rows are drawn with replacement. An epoch uses each exactly once.",
                "dropped": "The rows left over are dropped. They make a last, smaller group.",
                "count": "This makes `size` groups. It should make groups of `size` rows.",
            },
        ),
        observe=_of_groups,
    ),
    "plain_prepare": Procedure(
        _prepare,
        Cases(lambda number: a2c.case(number, "ppo"), 2),
        slips(
            _prepare,
            a2c.ADVANTAGE_SLIPS
            | {
                "raw kept": "`inputs` holds raw observations. Keep the normalised ones.",
                "clipped": "This scores the clipped actions. Score them as they were drawn.",
                "unflattened": "The columns are still [T, N, ...]. Flatten the first two axes.",
            },
        ),
        observe=_of_samples,
        twins=("prepare",),
    ),
    "plain_update": Procedure(
        _update,
        Cases(_case, 3),
        slips(
            _update,
            {
                "one epoch": "It passes over the samples once. Repeat that config.epochs times.",
                "whole": "Each step uses all the samples. Take one step for each minibatch.",
                "same groups": "Every epoch has the same minibatches. Shuffle anew in each.",
                "recomputed": "The ratios are always 1: the old log-probabilities are recomputed "
                "with the present weights, or not used at all. Use those in the samples.",
                "upside down": "The ratios are old over new. The new log-probabilities come first.",
                "unclipped": "The ratios are never clipped. Use clipped_loss, with config.clip.",
                "moving": "The targets move with the critic. Use those in the samples.",
            }
            | a2c.LOSS_SLIPS,
        ),
        observe=_of_update,
        twins=("update", "minibatch_loss"),
    ),
}
