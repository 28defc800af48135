"""TD3's second rung: the actor's loss, the targets, and the update."""

from typing import Any

import torch
from torch import Tensor

from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import (
    RANGES,
    RAW,
    agent_of,
    batch_of,
    flat,
    of_targets,
    reported,
    slope,
    with_same_noise,
)
from rlcourse.data import Batch
from rlcourse.optim import decayed, polyak

_SETTINGS = {"gamma": 0.9, "tau": 0.3, "learning_rate": 0.05, "batch_size": 12, "buffer_size": 40}
_SETTINGS |= {"target_noise": 0.6, "noise_limit": 0.4, "policy_delay": 3}


def _case(number: int) -> dict[str, Any]:
    """The actor is due in the first and the last."""
    agent, config = agent_of("td3", RANGES, critics=(2, 3, 2, 1)[number], **_SETTINGS)
    agent.updates, agent.reward_factor = (2, 3, 4, 5)[number], 0.4
    return {"agent": agent, "batch": batch_of(RANGES), "config": config}


def _loss_case(number: int) -> dict[str, Any]:
    agent = _case(number)["agent"]
    return {"actor": agent.actor, "critics": agent.critics, "inputs": 2 * torch.randn(9, 3)}


def _actor_loss(actor: Any, critics: Any, inputs: Tensor, slip: str = "") -> Tensor:
    actions = actor(inputs)
    found = critics(inputs, actions.detach() if slip == "detached" else actions)
    values = {"min": found.amin(0), "both": found, "column": found[:, 0]}.get(slip, found[0])
    return values.mean() * {"sign": 1, "sum": -len(values)}.get(slip, -1)


def _of_loss(loss: Any, actor: Any, *_: Any) -> Effects:
    require(isinstance(loss, Tensor) and not loss.ndim, "It should return a tensor of shape [].")
    return {"the loss": loss, "the loss's gradient for the actor": slope(loss, actor)}


@torch.no_grad()
def _targets(agent: Any, batch: Batch, config: Any, slip: str = "") -> Tensor:
    seen = batch.observations if slip == "same state" else batch.next_observations
    inputs = seen if slip == "raw" else agent.normalizer(seen)
    actions = (agent.actor if slip == "fast actor" else agent.target_actor)(inputs)
    std = {"no noise": 0, "playing noise": config.exploration_noise}.get(slip, config.target_noise)
    draw = torch.rand if slip == "uniform" else torch.randn
    noise = std ** (2 if slip == "scaled twice" else 1) * draw(
        2 if slip == "one noise" else actions.shape
    )
    actions = (actions + noise.clip(-config.noise_limit, config.noise_limit)).clip(-1, 1)
    found = (agent.critics if slip == "fast critics" else agent.target_critics)(inputs, actions)
    ahead = {"first": found[0], "mean": found.mean(0)}.get(slip, found.min(0).values)
    rewards = batch.rewards * (1 if slip == "unscaled" else agent.reward_factor)
    return rewards + config.gamma * ahead * (slip == "no mask" or ~batch.terminated)


def _update(agent: Any, batch: Batch, config: Any, slip: str = "") -> dict[str, float]:
    agent.updates += 1
    rate = decayed(config.learning_rate, config.learning_rate_floor, agent.step / 1000)
    due = {"no delay": True, "inverted": agent.updates % 3 > 0}.get(slip, agent.updates % 3 == 0)
    inputs = batch.observations if slip == "raw" else agent.normalizer(batch.observations)
    actions = agent.actor(inputs).detach() if slip == "own actions" else batch.actions
    q_values = agent.critics(inputs, actions)
    each = (q_values - _targets(agent, batch, config)).square().mean(1) / 2
    loss = {"first only": each[0], "averaged": each.mean()}.get(slip, each.sum())
    agent.critic_optimizer.minimize(loss, rate)
    if due:
        judges = agent.target_critics if slip == "slow judges" else agent.critics
        agent.actor_optimizer.minimize(_actor_loss(agent.actor, judges, inputs), rate)
    pairs = []
    if due or slip in ("eager targets", "eager target critics"):
        pairs.append((agent.target_critics, agent.critics))
    if (due and slip != "one target") or slip in ("eager targets", "eager target actor"):
        pairs.append((agent.target_actor, agent.actor))
    for pair in pairs:
        polyak(*pair[:: -1 if slip == "backwards" else 1], tau=config.tau)  # type: ignore[misc]
    return {"q_value": q_values.mean().item(), "critic_loss": loss.item()}


def _of_update(metrics: Any, agent: Any, *_: Any) -> Effects:
    return {
        **agent.critic_optimizer.arguments("the critic"),
        "the critics' gradient": agent.critic_optimizer.gradient(agent.critics),
        **agent.actor_optimizer.arguments("the actor"),
        "the actor's gradient": agent.actor_optimizer.gradient(agent.actor),
        "the critics' target network": flat(agent.target_critics),
        "the actor's target network": flat(agent.target_actor),
        "agent.updates": agent.updates,
        **reported(metrics, "q_value", "critic_loss"),
    }


ACTOR_LOSS = Procedure(
    _actor_loss,
    Cases(_loss_case, 3),
    slips(
        _actor_loss,
        {
            "sign": "This lowers Q. An optimiser goes downhill, so the loss is minus the mean.",
            "detached": "No gradient reaches the actor. It must flow through the action.",
            "min": "This uses the smaller critic, as SAC does. TD3's actor climbs the first.",
            "both": "This averages the critics. TD3's actor climbs the first: row 0.",
            "column": "This takes the first state. The critics are the rows: take row 0.",
            "sum": "This sums over the batch. Take the mean.",
        },
    ),
    observe=_of_loss,
)
EXERCISES = {
    "make_targets": Procedure(
        _targets,
        Cases(_case, 4),
        slips(
            _targets,
            {
                "same state": "This values the same state. Use batch.next_observations.",
                "raw": RAW,
                "fast actor": "The next action is the online actor's. Use agent.target_actor.",
                "fast critics": "This asks the online critics. Use agent.target_critics.",
                "no noise": "The next action is not smoothed.",
                "playing noise": "This is the exploration noise. Use config.target_noise.",
                "uniform": "The noise is uniform, from 0 to 1. Use randn_like, with an n.",
                "scaled twice": "The noise is scaled twice. smoothed multiplies it by std itself.",
                "one noise": "All rows share one draw of noise. Use torch.randn_like(actions).",
                "first": "Only the first critic counts. Take the smallest, along axis 0.",
                "mean": "This averages the critics. Take the smallest.",
                "unscaled": "The rewards are not scaled. Multiply them by agent.reward_factor.",
                "no mask": "The next value counts after a termination. Use ~batch.terminated.",
            },
        ),
        observe=of_targets,
        call=with_same_noise,
    ),
    "update": Procedure(
        _update,
        Cases(_case, 4),
        slips(
            _update,
            {
                "raw": RAW,
                "own actions": "The critics learn about the actor's actions. The rewards belong to "
                "batch.actions.",
                "first only": "Only the first critic learns. Add up the losses of all.",
                "averaged": "The critics' losses are averaged. Take each one's mean, and add them.",
                "no delay": "The actor steps every time. It should wait: see policy_delay.",
                "inverted": "The actor steps when it should wait. It is due at a remainder of 0.",
                "slow judges": "The actor climbs the target critic. Use agent.critics.",
                "one target": "The target actor never moves. Call polyak, with that first.",
                "eager targets": "The target networks move every time. Delay them with the actor.",
                "eager target actor": "The actor's target network moves at every update. Move it "
                "only when the actor steps, as you do the critics' target network.",
                "eager target critics": "The critics' target network moves at every update. Move "
                "it only when the actor steps, as you do the actor's target network.",
                "backwards": "The Polyak steps are backwards. The target network comes first.",
            },
        ),
        observe=_of_update,
        call=with_same_noise,
    ),
}
