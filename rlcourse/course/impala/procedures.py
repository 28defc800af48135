"""Lesson 10's longer exercises: an actor's turn, V-trace on an unroll, and the learner's update."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from rlcourse.course.a2c import procedures as a2c
from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import CHOICES, RANGES, agent_of, flat, rollout_of, tensors
from rlcourse.data import Metrics, Step
from rlcourse.losses import policy_gradient_loss, value_loss
from rlcourse.returns import td_errors
from rlcourse.workers.unrolls import Unroll

_SETTINGS = a2c.SETTINGS | {"rho_bar": 1.6, "c_bar": 0.8, "pg_rho_bar": 1.2, "bound_weight": 0.25}
_SETTINGS |= {"rollout_steps": 4}


class _Envs:
    """Two parallel environments whose next observation shows the action that it was given."""

    def __init__(self) -> None:
        self.observations, self.steps = 2 + 3 * torch.randn(2, 3), 0

    def step(self, actions: Tensor) -> Step:
        self.steps += 1
        require(self.steps < 100, "It takes a hundred steps. Does a loop not end?")
        pushes = actions.float().reshape(2, -1).sum(1)
        self.observations = self.observations.roll(1, 1) + 0.5 + pushes[:, None]
        never = torch.zeros(2, dtype=torch.bool)
        return Step(self.observations, pushes, never, never)


def _acting(agent: Any) -> list[Tensor]:
    return [*agent.network.actor.parameters(), *agent.normalizer.buffers()]


def _actor_case(number: int) -> dict[str, Any]:
    (agent, config), (learner, _) = (
        agent_of("impala", (CHOICES, RANGES)[number % 2], **_SETTINGS) for _ in range(2)
    )
    newest = 7, [tensor.detach() for tensor in _acting(learner)]
    return {"agent": agent, "envs": _Envs(), "config": config, "newest": newest}


@torch.no_grad()
def _act(agent: Any, envs: Any, config: Any, newest: Any, slip: str = "") -> Unroll:
    for own, theirs in zip(_acting(agent), newest[1], strict=True):
        own.copy_(own if slip == "old weights" else theirs)
    rows = []
    for _ in range(config.rollout_steps):
        seen = envs.observations
        policy = agent.policy(agent.normalizer(seen) if slip == "twice" else seen)
        actions = policy.mode() if slip == "greedy" else policy.sample()
        log_probs, result = policy.log_prob(actions), envs.step(actions)
        seen = envs.observations if slip == "after" else seen
        rows.append((seen, actions, log_probs.exp() if slip == "chances" else log_probs, result))
    last = rows[-1][0] if slip == "last" else envs.observations
    return Unroll.of(rows, last, agent.updates if slip == "version" else newest[0])


def _of_unroll(unroll: Any, agent: Any, envs: Any, *_: Any) -> Effects:
    require(isinstance(unroll, Unroll), "It should return what Unroll.of makes.")
    columns = ("actions", "observations", "log_probs", "rewards", "versions")
    return {
        "the number of steps": envs.steps,
        "the actor's copy of the weights": flat(agent.network.actor),
        "the actor's copy of the normaliser": torch.cat(
            [b.flatten() for b in agent.normalizer.buffers()]
        ),
        **{f"`{name}`": getattr(unroll, name) for name in columns},
    }


def _case(number: int) -> dict[str, Any]:
    """The ratios lie on both sides of every ceiling."""
    actions = (CHOICES, RANGES)[number % 2]
    settings = _SETTINGS | {"pg_rho_bar": (1.2, 2.2)[number % 2]}
    (agent, config), played = agent_of("impala", actions, **settings), rollout_of(actions)
    agent.reward_scaler.mean_square.fill_(9.0)
    gaps = torch.linspace(-1.2, 1.2, 12)[torch.randperm(12)].view(6, 2)
    with torch.no_grad():
        agent.network.actor.head.bias += 1  # so that some means are beyond the bounds
        old = agent.policy(played.observations).log_prob(played.actions) + gaps
    results = zip(*(vars(played)[name] for name in Step._fields), strict=True)
    rows = zip(played.observations, played.actions, old, map(Step._make, results), strict=True)
    unroll = Unroll.of(list(rows), played.next_observations[-1], -3)
    return {"agent": agent, "unroll": unroll, "config": config}


def _estimates_case(number: int) -> dict[str, Any]:
    agent, unroll, config = _case(number).values()
    with torch.no_grad():
        policy, values = agent.network(agent.normalizer(unroll.observations[:-1]))
    fresh = {"log_probs": policy.log_prob(unroll.actions).detach(), "values": values}
    return {"agent": agent, "unroll": unroll, **fresh, "config": config}


@torch.no_grad()
def _estimates(
    agent: Any, unroll: Unroll, log_probs: Tensor, values: Tensor, config: Any, slip: str = ""
) -> tuple[Tensor, Tensor]:
    following = import_module("rlcourse.lessons.impala").successor_values(agent, unroll, values)
    rewards = unroll.rewards if slip == "raw rewards" else agent.reward_scaler(unroll.rewards)
    either = unroll.terminated | unroll.truncated
    over = either if slip == "one flag" else unroll.terminated
    errors = td_errors(rewards, values, following, over, gamma=config.gamma)
    ratios = ((log_probs - unroll.log_probs) * {"upside down": -1, "fresh": 0}.get(slip, 1)).exp()
    c_bar = config.c_bar * (config.lam if slip == "lam inside" else 1)
    rhos, traces = ratios.clamp(max=config.rho_bar), ratios.clamp(max=c_bar)
    rhos, traces = (traces, rhos) if slip == "ceilings" else (rhos, traces)
    links = config.gamma * ~(unroll.terminated if slip == "runs on" else either)
    lam, gaps = 1 if slip in ("no lam", "lam inside") else config.lam, [torch.zeros(2)]
    for t in reversed(range(len(errors))):
        gaps.insert(0, rhos[t] * errors[t] + links[t] * lam * traces[t] * gaps[0])
    weights = rhos if slip == "one rho" else ratios.clamp(max=config.pg_rho_bar)
    targets = torch.stack(gaps[:-1]) + values * (slip != "gaps")
    later = torch.cat([targets[1:], gaps[-1][None]]) if slip == "targets" else torch.stack(gaps[1:])
    found = targets, weights * (errors + links * later)
    return found[::-1] if slip == "swapped" else found


def _of_estimates(returned: Any, *_: Any) -> Effects:
    targets, advantages = tensors(returned, 2, "the targets, then the advantages")
    return {"the target (the first result)": targets, "the advantage (the second)": advantages}


def _update_case(number: int) -> dict[str, Any]:
    case = _case(number)
    correction = "none" if number % 3 == 2 else "vtrace"
    return case | {"config": case["config"].changed(correction=correction)}


def _update(agent: Any, unroll: Unroll, config: Any, slip: str = "") -> Metrics:
    seen = unroll.observations[1:] if slip == "shifted" else unroll.observations[:-1]
    policy, values = agent.network(seen if slip == "raw inputs" else agent.normalizer(seen))
    log_probs, entropy = policy.log_prob(unroll.actions), policy.entropy().mean()
    given = unroll.log_probs if slip == "old" else log_probs
    if config.correction == "none" and slip != "always vtrace":
        given, config = unroll.log_probs, config.changed(c_bar=1)
    targets, advantages = _estimates(agent, unroll, given, values, config)
    actor = policy_gradient_loss(unroll.log_probs if slip == "constant" else log_probs, advantages)
    lesson = import_module("rlcourse.lessons.impala")
    if slip != "unbounded":
        sign = -1 if slip == "actor sign" else 1  # which `step` then takes back
        weight = config.bound_weight if slip == "weighted twice" else 1
        actor = actor + sign * weight * lesson.bound_penalty(policy, config)
    critic = value_loss(values, targets)
    norm = a2c.step(agent, config, (actor, critic, entropy), slip)
    agent.updates += slip != "uncounted"
    rate, _ = agent.optimizer.calls[-1]
    metrics = lesson.diagnostics(agent, unroll, log_probs, values, targets, entropy)
    return metrics | {"value_loss": critic, "gradient_norm": norm, "learning_rate": rate}


def _of_update(metrics: Any, agent: Any, *_: Any) -> Effects:
    names = "lag approximate_kl explained_variance value_loss gradient_norm learning_rate"
    found = a2c.reports(metrics, agent, *names.split())
    effects = {name.replace("actor", "policy"): one for name, one in a2c.effects(agent).items()}
    return {**effects, "`agent.updates`": agent.updates, **found}


EXERCISES = {
    "act": Procedure(
        _act,
        Cases(_actor_case, 2),
        slips(
            _act,
            {
                "old weights": "It plays with its old weights. Copy the new ones in, with copy_.",
                "twice": "The observations are normalised twice. agent.policy does it itself.",
                "greedy": "It takes the likeliest action. Sample one.",
                "after": "Each row holds the observation after its step. Read it before.",
                "last": "Unroll.of gets the observations from before the last step. Give it "
                "envs.observations, as they are after that step.",
                "chances": "These are probabilities. Keep their logarithms.",
                "version": "The version is the actor's own count. Use the one in `newest`.",
            },
        ),
        observe=_of_unroll,
    ),
    "vtrace": Procedure(
        _estimates,
        Cases(_estimates_case, 2),
        slips(
            _estimates,
            {
                "raw rewards": a2c.ADVANTAGE_SLIPS["raw rewards"],
                "one flag": "A truncation counts as a termination in the TD errors. Give td_errors "
                "only unroll.terminated.",
                "runs on": "The traces run on past a truncation. `ended` is either flag.",
                "upside down": "The ratios are mu over pi. The learner's log_probs come first.",
                "fresh": "Every ratio is 1. Subtract the actor's unroll.log_probs.",
                "ceilings": "The ceilings are swapped: rho_bar is for rho, c_bar for the traces.",
                "no lam": "The traces are not multiplied by config.lam.",
                "lam inside": "config.lam multiplies the ceiling. Multiply the clipped ratios.",
                "one rho": "The advantages use rho_bar. Their ceiling is config.pg_rho_bar.",
                "gaps": "The targets are the gaps. Add the values to them.",
                "targets": "actor_advantages gets the targets. Give it the gaps, without the "
                "values added.",
                "swapped": "The two results are swapped. The targets come first.",
            },
        ),
        observe=_of_estimates,
    ),
    "update": Procedure(
        _update,
        Cases(_update_case, 3),
        slips(
            _update,
            {
                "raw inputs": a2c.ADVANTAGE_SLIPS["raw inputs"],
                "shifted": "The observations are one step late. Drop the last row, not the first.",
                "old": "`estimates` gets the actor's log-probabilities. Give it the learner's.",
                "always vtrace": "It ignores config.correction. Call `estimates`, which calls your "
                "vtrace.",
                "constant": "The policy's loss gives no gradient. It needs the learner's own "
                "log-probabilities, not detached: unroll.log_probs are constants.",
                "unbounded": "The loss lacks bound_penalty(policy, config).",
                "weighted twice": "bound_penalty already includes config.bound_weight. Add it as "
                "it is.",
                "uncounted": "The policy's version stays as it is. Add 1 to agent.updates.",
            }
            | {slip: text.replace("actor", "policy") for slip, text in a2c.LOSS_SLIPS.items()},
        ),
        observe=_of_update,
    ),
}
