"""Lesson 07's longer exercises: the mixed batch, the absorbing state, and SAC's update on them."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlcourse.course.checks.procedure import REPORTED, Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import (
    CHOICES,
    RANGES,
    agent_of,
    batch_of,
    reported,
    rollout_of,
    with_same_noise,
)
from rlcourse.course.sac import procedures as sac
from rlcourse.data import Metrics
from rlcourse.demos import MixedBatch, mix

_COLUMNS = ("observations", "actions", "next_observations", "terminated", "absorbing", "for_actor")
_TAKEN = (
    "A loop would set the priority of the row that it copies. Make the loops with "
    "batch.with_copies, which gives them no place in the replay."
)
_ALWAYS = "It ignores config.absorbing. With that off, no row is absorbed."


def _halves_case(number: int) -> dict[str, Any]:
    """The demonstrator's observations are all above 50. Every second replay is prioritised."""
    agent, _ = agent_of("sqil", CHOICES, priority_exponent=0.8 * (number % 2), **sac.SETTINGS)
    agent.soft.replay.add(rollout_of(CHOICES))
    agent.soft.replay.set_priorities(torch.arange(12), 0.5 + 3 * torch.rand(12))
    rollout = rollout_of(CHOICES)
    shown = {name: getattr(rollout, name).flatten(0, 1) for name in agent.demonstrations.columns}
    agent.demonstrations.hold(shown | {"observations": shown["observations"] + 100})
    return {"agent": agent, "size": 8 + 22 * number, "beta": 0.6}


def _halves(agent: Any, size: int, beta: float, slip: str = "") -> MixedBatch:
    half = size if slip == "whole" else size // 2
    own = agent.soft.replay.sample(half, 1.0 if "no beta" in slip else beta)
    if "light" not in slip:
        own = replace(own, weights=own.weights / own.weights.sum() * (1 if slip == "sum" else half))
    parts = agent.demonstrations.sample(half), own
    return mix(*parts[:: -1 if slip == "swapped" else 1])


def _is_batch(batch: Any) -> None:
    require(isinstance(batch, MixedBatch), "It should return a batch, as `mix` or `replace` make.")


def _of_halves(batch: Any, agent: Any, _: int, beta: float) -> Effects:
    _is_batch(batch)
    shown = batch.observations[:, 0] > 50
    priorities, stored = agent.soft.replay.priorities, batch.rows >= 0
    undone = batch.weights[stored]  # the same in every row, once the priorities are undone
    if priorities is not None:
        undone = undone * priorities.chances(batch.rows[stored]) ** beta
    return {
        "the number of rows from the demonstrations": shown.sum(),
        "the number of rows from the replay": (~shown).sum(),
        "The flags do not mark the demonstrations.": batch.demonstrated.equal(shown),
        "the total weight of the demonstrated rows": batch.weights[shown].sum(),
        "the total weight of the agent's rows": batch.weights[~shown].sum(),
        "The agent's rows do not have the importance weights that `beta` gives.": undone.allclose(
            undone.mean(), rtol=1e-3
        ),
    }


def raw_case(number: int, lesson: str = "sqil", **settings: Any) -> dict[str, Any]:
    """Four rows terminate, two in each half. In the third case none does, and in the next one.

    The fifth has no absorbing state.
    """
    actions = (RANGES, CHOICES)[number % 2]
    settings |= {"actor_on_demonstrations": number % 2 == 0, "alpha": 0.35}
    settings |= {"absorbing": number % 5 != 4}
    agent, config = agent_of(lesson, actions, **sac.SETTINGS | settings)
    batch = mix(batch_of(actions), replace(batch_of(actions), rows=torch.arange(12)))
    batch = replace(
        batch, terminated=batch.terminated & (torch.arange(24) < (24, 24, 0, 6)[number % 4])
    )
    return {"agent": agent, "batch": batch, "config": config}


def _flagged(inputs: Tensor, absorbed: Tensor) -> Tensor:
    return torch.column_stack([inputs.masked_fill(absorbed[:, None], 0), absorbed])


def _prepare(agent: Any, batch: MixedBatch, config: Any, slip: str = "") -> MixedBatch:
    drawn, absorbs = len(batch.terminated), config.absorbing or slip.startswith("always")
    endings = batch.terminated.nonzero()[: None if absorbs and slip != "no loops" else 0, 0]
    batch = batch.take(torch.cat([torch.arange(drawn), endings]))
    copied, ends = torch.arange(len(batch.terminated)) >= drawn, batch.terminated & absorbs
    scaled = (lambda rows: rows) if slip == "raw" else agent.normalizer
    looping = copied | (slip == "all loops" and not copied.any())
    actions = batch.actions.clone()
    actions[looping & (slip != "actions")] = 0
    actions *= slip != "empty slice" or bool(looping.any())
    acts = ~batch.demonstrated | config.actor_on_demonstrations
    return replace(
        batch,
        observations=_flagged(scaled(batch.observations), ends if slip == "early" else looping),
        actions=actions,
        next_observations=_flagged(
            batch.next_observations if slip == "raw next" else scaled(batch.next_observations),
            looping if slip == "late" else ends,
        ),
        terminated=batch.terminated
        & (slip == "still ends" or not (absorbs or slip == "never ends")),
        rows=batch.rows.masked_fill(copied & (not slip.endswith("taken")), -1),
        absorbing=looping if slip == "loops only" else ends,
        for_actor=acts & ~(ends if slip == "no last steps" else looping),
    )


def _of_prepared(batch: Any, *_: Any) -> Effects:
    _is_batch(batch)
    unset = [name for name in _COLUMNS if getattr(batch, name) is None]
    require(not unset, f"It should set {' and '.join(unset)} too.")
    for name in _COLUMNS[3:]:
        require(getattr(batch, name).dtype == torch.bool, f"`{name}` should be of type torch.bool.")
    columns = {f"`{name}`": getattr(batch, name) for name in (*_COLUMNS, "demonstrated")}
    return {"the number of rows": len(batch.rewards), **columns, _TAKEN: batch.rows}


def prepared_case(number: int, lesson: str = "sqil", **settings: Any) -> dict[str, Any]:
    agent, batch, config = raw_case(number, lesson, **settings).values()
    return {"agent": agent, "batch": _prepare(agent, batch, config), "config": config}


def _soft_case(number: int) -> dict[str, Any]:
    """In every third, no row is for the actor."""
    agent, batch, config = prepared_case(number + (number % 4 == 2)).values()
    batch = replace(batch, for_actor=batch.for_actor & (number % 3 != 2))
    batch.terminated[0] = number % 2 == 1  # as no prepared row is, but the function cannot know
    return {"soft": agent.soft, "batch": batch, "config": config}


@torch.no_grad()
def _settled(soft: Any, batch: MixedBatch, config: Any, slip: str = "") -> MixedBatch:
    assert batch.absorbing is not None
    seen = batch.observations if slip == "same state" else batch.next_observations
    actions = batch.actions * (slip == "actions")
    q_values = soft.q_values(soft.critics if slip == "fast" else soft.target, seen, actions)
    staying = q_values.mean(0) if slip == "mean" else q_values.amin(0)
    discounts = {"no discount": 1, "gamma": config.gamma}
    payout = staying * discounts.get(slip, config.gamma / config.reward_scale)
    kept = batch.rewards * ~(batch.absorbing & (slip == "replaced"))
    rewards = kept + payout * (batch.absorbing | (slip == "all rows"))
    ended = batch.terminated | (batch.absorbing & (slip != "goes on"))
    return replace(batch, rewards=rewards, terminated=batch.absorbing if slip == "only" else ended)


def _of_settled(batch: Any, _: Any, given: MixedBatch, *__: Any) -> Effects:
    _is_batch(batch)
    return {
        "It changes the batch that it is given. Make new tensors.": given.rewards
        + given.terminated,
        "`rewards`": batch.rewards,
        "`terminated`": batch.terminated,
    }


def soft_update(soft: Any, batch: MixedBatch, config: Any, slip: str = "") -> Metrics:
    lesson = import_module("rlcourse.lessons.sac")
    alpha, rate = lesson.alpha_and_rate(soft, config)
    paid = batch if slip == "unsettled" else _settled(soft, batch, config)
    assert batch.for_actor is not None
    states = batch.observations[batch.for_actor | (slip == "all rows")]
    states = states[:0] if slip == "all" and not batch.for_actor.all() else states
    steps = [(lesson.update_critics, paid), (lesson.update_actor, states)][: 1 + bool(len(states))]
    metrics = {"alpha": alpha}
    for step, rows in steps[:: -1 if slip == "actor first" else 1]:
        metrics |= step(soft, rows, alpha, rate, config)
    return metrics


def of_update(metrics: Any, soft: Any, *_: Any) -> Effects:
    names = ["q_value", "alpha", "entropy"][: 2 + bool(soft.actor_optimizer.calls)]
    return {**sac.effects(soft), f"{REPORTED}entropy": 0.0, **reported(metrics, *names)}


EXERCISES = {
    "half_and_half": Procedure(
        _halves,
        Cases(_halves_case, 2),
        slips(
            _halves,
            {
                "whole": "Each half has `size` rows. That is the size of the two together.",
                "swapped": "The halves are swapped. `mix` takes the demonstrations first.",
                "no beta": "The importance weights ignore `beta`. Pass it to replay.sample.",
                "light": "With prioritised replay, the agent's half counts for less than the "
                "other. Divide its weights by their mean.",
                "sum": "The agent's weights are divided by their sum. Divide them by their mean.",
                "no beta, light": "It ignores prioritised replay. Pass `beta` to the replay's "
                "sample, and divide that half's weights by their mean.",
            },
        ),
        observe=_of_halves,
    ),
    "prepare": Procedure(
        _prepare,
        Cases(raw_case, 5),
        slips(
            _prepare,
            {
                "raw": "The observations are not normalised. Do that before you add the flag.",
                "raw next": "The next observations are not normalised. They need that too.",
                "empty slice": "In a batch with no loops, every action is set to 0. Note that "
                "actions[-0:] is all of them.",
                "all loops": "In a batch with no loops, every row is marked as one. Note that a "
                "slice [-0:] takes all rows.",
                "early": "A last real step starts in the absorbing state here. Only the loops do.",
                "late": "The last real steps still lead to their real next observations. They "
                "should lead into the absorbing state, as the loops do.",
                "actions": "The loops keep the action of the row that they copy. Set it to 0.",
                "still ends": "Rows are still marked as terminated. Now something follows each.",
                "loops only": "`absorbing` marks only the loops. It marks every row that leads "
                "into the absorbing state.",
                "no last steps": "The last real steps do not train the actor. Leave out only the "
                "loops.",
                "no loops": "No loops are added, so the absorbing state's value is never learned.",
                "always": _ALWAYS,
                "taken": _TAKEN,
                "always, taken": f"{_ALWAYS} And make the loops with batch.with_copies.",
                "never ends": "With config.absorbing off, a terminated row must stay terminated.",
            },
        ),
        observe=_of_prepared,
    ),
    "settled": Procedure(
        _settled,
        Cases(_soft_case, 2),
        slips(
            _settled,
            {
                "same state": "This values the state that the row starts in. Use the next one.",
                "actions": "This uses the row's own action. In the absorbing state it is 0.",
                "fast": "The value should come from the target critics. Use `critics`.",
                "mean": "This averages the critics. Take the smallest.",
                "no discount": "The next state's value is not multiplied by `discount`.",
                "gamma": "This uses config.gamma, so SAC would scale the value as if it were a "
                "reward. Use `discount`.",
                "only": "Rows that were terminated already lose their flag. Join the two with |.",
                "all rows": "Every row gets the value. Add it only where batch.absorbing is set.",
                "replaced": "The value replaces the row's own reward. Add it to that.",
                "goes on": "SAC would add a next value on top. Mark those rows as terminated.",
            },
        ),
        observe=_of_settled,
    ),
    "soft_update": Procedure(
        soft_update,
        Cases(_soft_case, 3),
        slips(
            soft_update,
            {
                "unsettled": "The critics get the batch as it is. Pass it through `settled`.",
                "all rows": "The actor trains on every row. Pick those in batch.for_actor.",
                "all": "The actor's step is skipped although some rows are for it. Skip it only "
                "if none is, which you can test with .any().",
                "actor first": "The actor steps before the critics. Here the critics go first.",
            },
        ),
        observe=of_update,
        call=with_same_noise,
    ),
}
