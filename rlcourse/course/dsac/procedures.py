"""Lesson 08's longer exercises: the discriminator's step, a batch's rewards, and the update."""

from dataclasses import replace
from typing import Any

import torch
from torch.nn.functional import logsigmoid

from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import reported, with_same_noise
from rlcourse.course.sqil import procedures as sqil
from rlcourse.data import Metrics
from rlcourse.demos import MixedBatch


def _case(number: int) -> dict[str, Any]:
    return sqil.prepared_case(number, "dsac", penalty_weight=2.5, discriminator_rate=0.15)


def _step(agent: Any, batch: MixedBatch, config: Any, slip: str = "") -> Metrics:
    seen = batch.next_observations if slip == "next" else batch.observations
    points, flags = agent.pairs(seen, batch.actions), batch.demonstrated
    logits = agent.logits(points)
    loss = -logsigmoid(logits[flags]).mean() - logsigmoid(-logits[~flags]).mean()
    shown, own = points[flags], points[~flags]
    partners = own[torch.randint(len(own), (len(shown),))]
    between = partners.lerp(shown, torch.rand(len(shown))[:, None])
    where = (points if slip == "at the rows" else between).requires_grad_()
    (gradients,) = torch.autograd.grad(agent.logits(where).sum(), where, create_graph=True)
    penalty = 0.5 * gradients.square().sum(1).mean()
    weight = {"no penalty": 0, "unweighted": 1, "sign": -config.penalty_weight}
    total = loss + weight.get(slip, config.penalty_weight) * penalty
    rate = config.learning_rate if slip == "rate" else config.discriminator_rate
    agent.discriminator_optimizer.minimize(total, rate)
    return {"discriminator_loss": loss, "gradient_penalty": penalty}


def _of_step(metrics: Any, agent: Any, *_: Any) -> Effects:
    watched = agent.discriminator_optimizer
    return {
        **watched.arguments("the discriminator"),
        "the discriminator's gradient": watched.gradient(agent.discriminator),
        **reported(metrics, "discriminator_loss", "gradient_penalty"),
    }


def _rewarded(agent: Any, batch: MixedBatch, slip: str = "") -> MixedBatch:
    seen = batch.next_observations if slip == "next" else batch.observations
    logits = agent.logits(agent.pairs(seen, batch.actions))
    rewards = logits if slip == "attached" else logits.detach()
    return replace(batch, rewards=rewards + batch.rewards * (slip == "added"))


def _of_rewards(batch: Any, *_: Any) -> Effects:
    require(isinstance(batch, MixedBatch), "It should return the batch, with its new rewards.")
    return {"`rewards`": batch.rewards, "A gradient can flow back.": batch.rewards.requires_grad}


def _update(agent: Any, batch: MixedBatch, config: Any, slip: str = "") -> Metrics:
    early = _rewarded(agent, batch)
    metrics = _step(agent, batch, config)
    labelled = replace(batch, rewards=batch.demonstrated.float())
    priced = {"early": early, "unpriced": batch, "labels": labelled}.get(slip) or _rewarded(
        agent, batch
    )
    return metrics | sqil.soft_update(agent.soft, priced, config)


_NEXT = "The actions are paired with the next observations. Use batch.observations."
EXERCISES = {
    "update_discriminator": Procedure(
        _step,
        Cases(_case, 2),
        slips(
            _step,
            {
                "next": _NEXT,
                "at the rows": "The penalty is taken at the batch's own points. Use the mixes.",
                "no penalty": "The penalty gives no gradient. Add it to the loss, as a tensor.",
                "unweighted": "The penalty lacks its factor config.penalty_weight.",
                "sign": "The penalty is subtracted. Add it.",
                "rate": "This is SAC's learning rate. Use config.discriminator_rate.",
            },
        ),
        observe=_of_step,
        call=with_same_noise,
    ),
    "rewarded": Procedure(
        _rewarded,
        Cases(lambda number: {k: v for k, v in _case(number).items() if k != "config"}, 2),
        slips(
            _rewarded,
            {
                "next": _NEXT,
                "attached": "A gradient can flow into the discriminator. Use learned_rewards.",
                "added": "The environment's own rewards are still in there. Replace them.",
            },
        ),
        observe=_of_rewards,
    ),
    "update": Procedure(
        _update,
        Cases(_case, 2),
        slips(
            _update,
            {
                "early": "The rewards are computed before the discriminator's step. Step it first.",
                "unpriced": "SAC gets the environment's own rewards. `rewarded` returns a new "
                "batch: pass that one on.",
                "labels": "SAC gets SQIL's rewards of 1 and 0. Use this lesson's `rewarded`.",
            },
        ),
        observe=lambda metrics, agent, *_: {
            **_of_step(metrics, agent),
            **sqil.of_update(metrics, agent.soft),
        },
        call=with_same_noise,
    ),
}
