"""Lesson 01's checks of the running normaliser, the critic's targets and the update."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, tensor

from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.checks.procedure import REPORTED, Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import CHOICES, RANGES, agent_of, flat, reported, rollout_of
from rlcourse.data import Metrics, Rollout
from rlcourse.losses import explained_variance, policy_gradient_loss, value_loss
from rlcourse.normalization import standardize
from rlcourse.optim import decayed, polyak
from rlcourse.returns import gae

# All differ, and no weight is 1, so that none can stand in for another or be left out.
SETTINGS = {"gamma": 0.9, "lam": 0.7, "value_weight": 0.6, "entropy_weight": 0.4}
SETTINGS |= {"entropy_floor": 0.5, "learning_rate": 0.2, "max_grad_norm": 500.0}
ADVANTAGE_SLIPS = {
    "raw rewards": "The rewards are not scaled. Pass them through agent.reward_scaler.",
    "raw inputs": "The networks see raw observations. Pass them through agent.normalizer.",
    "raw first": "Only the next observations are normalised. Both kinds need it.",
    "raw successors": "The next observations are not normalised. The critic needs that too.",
    "same state": "next_values are the values of the same states. Use rollout.next_observations.",
    "swapped ends": "terminated and truncated are swapped in the call of gae.",
    "one flag": "A truncation counts as a termination. Give gae the two flags as they are.",
    "swapped rates": "gamma and lam are swapped.",
    "bare targets": "The critic's targets are the advantages. Add the values back to them.",
    "standard targets": "The targets are made from standardised advantages. Make them first.",
    "unstandardised": "The actor's advantages are not standardised.",
}
_TARGET_SLIPS = ["raw rewards", "raw successors", "same state", "swapped ends", "one flag"]
_TARGET_SLIPS += ["swapped rates", "bare targets"]
OPTION_SLIPS = {
    "always standardised": "It always standardises the advantages. Do that only if "
    "config.normalize_advantages is on.",
    "policy weight": "The actor's loss lacks its factor config.policy_weight.",
}
LOSS_SLIPS = {
    "entropy sign": "This punishes entropy. It is a bonus, so subtract it from the loss.",
    "no entropy": "The entropy bonus gives no gradient. It must be part of the loss, as a tensor.",
    "fixed bonus": "The entropy's weight does not decay. Use `bonus`.",
    "value weight": "The critic's loss lacks its factor config.value_weight.",
    "no critic": "The critic gets no gradient. Its loss needs the targets, and fresh values from "
    "outside torch.no_grad().",
    "no actor": "The actor's loss gives no gradient. Are its log-probabilities detached, or in "
    "the place of an argument that is?",
    "actor sign": "The actor steps the wrong way. Its loss already has the minus sign.",
    "fixed rate": "The learning rate does not decay. Use `rate`.",
    "no clip": "The gradient is not clipped. Give config.max_grad_norm to minimize.",
}


def inputs_of(agent: Any, rollout: Rollout, slip: str) -> Tensor:
    return (
        rollout.observations
        if slip in ("raw inputs", "raw first")
        else agent.normalizer(rollout.observations)
    )


@torch.no_grad()
def _advantages(
    agent: Any, critic: Any, rollout: Rollout, values: Tensor, config: Any, slip: str
) -> Tensor:
    after = rollout.observations if slip == "same state" else rollout.next_observations
    raw = slip in ("raw inputs", "raw successors")
    next_values = critic.value(after if raw else agent.normalizer(after))
    rewards = rollout.rewards if slip == "raw rewards" else agent.reward_scaler(rollout.rewards)
    over, cut = rollout.terminated, rollout.truncated
    ends = {"swapped ends": (cut, over), "one flag": (over | cut, cut)}.get(slip, (over, cut))
    gamma, lam = (config.gamma, config.lam)[:: -1 if slip == "swapped rates" else 1]
    return gae(rewards, values, next_values, *ends, gamma=gamma, lam=lam)


def _for_actor(advantages: Tensor, config: Any, slip: str) -> Tensor:
    wanted = config.normalize_advantages or slip == "always standardised"
    if not wanted or slip == "unstandardised":
        return advantages
    if slip == "n - 1":
        return (advantages - advantages.mean()) / advantages.std()
    return standardize(advantages)


def _for_critic(advantages: Tensor, values: Tensor, slip: str) -> Tensor:
    wrong = {"bare targets": advantages, "standard targets": values + standardize(advantages)}
    return wrong.get(slip, values + advantages)


@torch.no_grad()
def estimates(agent: Any, rollout: Rollout, config: Any, slip: str) -> tuple[Tensor, Tensor]:
    """The actor's advantages, and the critic's targets."""
    values = agent.network.value(inputs_of(agent, rollout, slip))
    found = _advantages(agent, agent.network, rollout, values, config, slip)
    return _for_actor(found, config, slip), _for_critic(found, values, slip)


def step(agent: Any, config: Any, losses: tuple[Tensor, Tensor, Tensor], slip: str) -> Tensor:
    """One gradient step, from the actor's loss, the critic's and the entropy."""
    (actor, critic, entropy), progress = losses, agent.step / config.total_steps
    bonus = decayed(config.entropy_weight, config.entropy_floor, progress * (slip != "fixed bonus"))
    rate = decayed(
        config.learning_rate, config.learning_rate_floor, progress * (slip != "fixed rate")
    )
    weight = {"value weight": 1, "no critic": 0}.get(slip, config.value_weight)
    bonus *= {"entropy sign": -1, "no entropy": 0}.get(slip, 1)
    loss = (
        {"actor sign": -1, "no actor": 0}.get(slip, 1) * actor + weight * critic - bonus * entropy
    )
    return agent.optimizer.minimize(loss, rate, config.max_grad_norm * (slip != "no clip"))


def effects(agent: Any) -> Effects:
    network, watched = agent.network, agent.optimizer
    return {
        **watched.arguments(),
        "the critic's gradient": watched.gradient(network.value_trunk, network.value_head),
        "the actor's gradient": watched.gradient(network.actor),
        "the number of rows that the normaliser has counted": agent.normalizer.count,
    }


def reports(metrics: Any, agent: Any, *names: str) -> Effects:
    """A Gaussian's entropy changes with the step, and may be read before it or after."""
    found = reported(metrics, "entropy", *names)
    return {**found, f"{REPORTED}entropy": 0} if hasattr(agent.network.actor, "log_std") else found


def case(number: int, lesson: str = "a2c", **settings: Any) -> dict[str, Any]:
    actions = (CHOICES, RANGES)[number % 2]
    agent, config = agent_of(lesson, actions, **SETTINGS | settings)
    agent.reward_scaler.mean_square.fill_(9.0)
    return {"agent": agent, "rollout": rollout_of(actions), "config": config}


def _targets_case(number: int) -> dict[str, Any]:
    agent, rollout, config = case(number, target_critic=number % 2 == 1).values()
    values = agent.network.value(agent.normalizer(rollout.observations)).detach()
    return {"agent": agent, "rollout": rollout, "values": values, "config": config}


@torch.no_grad()
def _targets(agent: Any, rollout: Rollout, values: Tensor, config: Any, slip: str = "") -> Tensor:
    critic = agent.network
    if config.target_critic and slip != "no target":
        values = agent.target.value(agent.normalizer(rollout.observations))
        critic = agent.network if slip == "online" else agent.target
    advantages = _advantages(agent, critic, rollout, values, config, slip)
    if slip == "next added":
        values = critic.value(agent.normalizer(rollout.next_observations))
    return _for_critic(advantages, values, slip)


def _of_targets(targets: Any, agent: Any, *_: Any) -> Effects:
    require(isinstance(targets, Tensor), "It should return the targets, as a tensor [T, N].")
    require(not targets.requires_grad, "A gradient can flow into them. Keep @torch.no_grad().")
    counted = {"the number of rows that the normaliser has counted": agent.normalizer.count}
    return counted | {"the result": targets}


def _update_case(number: int) -> dict[str, Any]:
    """The defaults, then the options of the loss, then an update that is not the actor's."""
    options: list[dict[str, Any]] = [
        {},
        {"policy_weight": 1.3, "normalize_advantages": False, "huber": True},
        {"actor_every": 2, "target_critic": True, "tau": 0.3},
    ]
    return case(number, **options[number % 3])


_IGNORED: dict[str, dict[str, Any]] = {  # the settings that each slip behaves as if it had
    "policy weight": {"policy_weight": 1.0},
    "huber": {"huber": False},
    "every turn": {"actor_every": 1},
}


def _update(agent: Any, rollout: Rollout, config: Any, slip: str = "") -> Metrics:
    config = config.changed(**_IGNORED.get(slip, {}))
    agent.updates += 1
    policy, values = agent.network(inputs_of(agent, rollout, slip))
    targets = _targets(agent, rollout, values, config)
    found = targets if slip == "no baseline" else targets - values.detach()
    advantages = _for_actor(found, config, slip)
    if slip == "standard targets":
        targets = values.detach() + advantages
    actor = policy_gradient_loss(policy.log_prob(rollout.actions), advantages)
    actor, entropy = config.policy_weight * actor, policy.entropy().mean()
    terms = [actor, entropy]
    if agent.updates % config.actor_every:
        terms = [0 * term if slip == "zero weight" else term.detach() for term in terms]
        terms[1] = entropy if slip == "entropy's turn" else terms[1]
    elif slip == "replaced":
        config = config.changed(value_weight=0.0)
    critic = value_loss(values, targets, huber=config.huber)
    norm = step(agent, config, (terms[0], critic, terms[1]), slip)
    if config.target_critic and slip != "polyak":
        polyak(agent.target, agent.network, config.tau)
    return {
        "gradient_norm": norm,
        "explained_variance": explained_variance(values, targets),
        "value_loss": critic,
        "entropy": entropy,
        "learning_rate": agent.optimizer.calls[0][0],
    }


def _watching_the_actor(function: Any, agent: Any, *given: Any) -> Any:
    """A gradient of 0 is not the same as none, since Adam steps by its momentum."""
    agent.actors_gradients = []
    next(agent.network.actor.parameters()).register_hook(agent.actors_gradients.append)
    return function(agent, *given)


def _of_update(metrics: Any, agent: Any, _: Rollout, config: Any) -> Effects:
    reached = any(gradient is not None for gradient in agent.actors_gradients)
    return {
        **effects(agent),
        "The actor should get a gradient just when `actors_turn` is True.": reached,
        "the target network": flat(agent.target) if config.target_critic else 0,
        **reports(metrics, agent, "explained_variance", "value_loss", "gradient_norm"),
        **reported(metrics, "learning_rate"),
    }


def _merged(moments: Tensor, count: int, batch: Tensor, slip: str = "") -> Tensor:
    """By way of the mean of the squares, which double precision can afford."""
    (mean, variance), rows = moments.double(), batch.double()
    size = rows.numel() if slip == "entries" else len(rows)
    share = {"half": 0.5, "old share": count / (count + size)}.get(slip, size / (count + size))
    spread = rows.var(0, correction=int(slip == "correction"))
    spread = spread.sqrt() if slip == "std" else spread
    both = mean.lerp(rows.mean(0), share)
    squares = (variance + mean.square()).lerp(spread + rows.mean(0).square(), share)
    return torch.stack(
        [both, variance.lerp(spread, share) if slip == "gap" else squares - both**2]
    ).float()


EXERCISES = {
    "merged_moments": Exercise(
        _merged,
        [
            {"moments": tensor([[1.0], [1.0]]), "count": 6, "batch": tensor([[3.0], [7.0]])},
            {"moments": numbers(2, 3, seed=0).exp(), "count": 4, "batch": numbers(7, 3, seed=1)},
            {
                "moments": tensor([[0.0, 0.0], [1.0, 1.0]]),
                "count": 0,
                "batch": numbers(3, 2, seed=2),
            },
        ],
        slips(
            _merged,
            {
                "half": "This weights old and new equally. Weight them by their numbers of rows.",
                "old share": "The shares are swapped. w is the batch's part of all the rows.",
                "entries": "This counts all the batch's entries. B is its number of rows.",
                "gap": "The last term is missing: the gap between the two means adds variance.",
                "std": "This uses the batch's standard deviation. The formula needs its variance.",
                "correction": "The batch's variance divides by B - 1. Pass correction=0 to var.",
            },
        ),
    ),
    "value_targets": Procedure(
        _targets,
        Cases(_targets_case, 2),
        slips(
            _targets,
            {slip: ADVANTAGE_SLIPS[slip] for slip in _TARGET_SLIPS}
            | {
                "standard targets": "The advantages are standardised. The critic needs real ones.",
                "next added": "This adds the next values to the advantages. Add `values`.",
                "no target": "It ignores the target network. Keep the given lines, and use their "
                "`critic` and `values`.",
                "online": "The next values come from agent.network. Ask `critic`, which is the "
                "target network if there is one.",
            },
        ),
        observe=_of_targets,
    ),
    "update": Procedure(
        _update,
        Cases(_update_case, 3),
        slips(
            _update,
            {slip: ADVANTAGE_SLIPS[slip] for slip in ("raw inputs", "unstandardised")}
            | OPTION_SLIPS
            | LOSS_SLIPS
            | {
                "actor sign": "The actor steps the wrong way. Its loss already has the minus "
                "sign, and the advantages are the targets minus the values.",
                "standard targets": "The critic's targets are made from standardised advantages. "
                "Only the actor gets those. Give critic_loss what value_targets returned.",
                "no baseline": "The actor's loss gets the targets. Subtract the values from them.",
                "huber": "The critic's loss is always the squared one. Pass huber=config.huber.",
                "replaced": "On the actor's turn, the critic's term is lost. Add the actor's terms "
                "to `loss`, and do not replace it.",
                "every turn": "The actor learns in every update. Add its terms only if "
                "`actors_turn` is True.",
                "entropy's turn": "The entropy bonus trains the actor too. Add it only if "
                "`actors_turn` is True.",
                "zero weight": "Out of its turn the actor gets a gradient of 0, and Adam's "
                "momentum would still move it. Leave its terms out, with an `if`.",
                "polyak": "The target network never moves. After the step, call polyak if "
                "agent.target is not None.",
            },
        ),
        observe=_of_update,
        call=_watching_the_actor,
        alternatives=(partial(_update, slip="n - 1"),),
    ),
}
