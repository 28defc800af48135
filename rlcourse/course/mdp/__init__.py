"""Markov decision processes: the exercises, and the mistakes that people make in them."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, tensor

from rlcourse.course._spec import LessonSpec
from rlcourse.course.checks._results import Function, Unusable
from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.checks.procedure import slips
from rlcourse.display import style
from rlcourse.display.flow import flow
from rlcourse.returns import reward_to_go


class _Loop(Exercise):
    """One wrong pass can crash the next, inside a right function. So judge the cases that run."""

    def judge(self, attempt: Function, reference: Function | None = None) -> str | None:
        for count, case in enumerate(self.cases):
            try:
                self._result(attempt, case)
            except Unusable as problem:
                earlier = replace(self, cases=self.cases[:count])
                return (earlier.judge(attempt, reference) if count else None) or str(problem)
        return super().judge(attempt, reference)


def _returns(rewards: Tensor, gamma: float) -> Tensor:
    return reward_to_go(rewards, gamma)[0]


def _model(states: int, choices: int, seed: int) -> dict[str, Any]:
    """Each row of the transitions leaves some chance for the episode to end."""
    transitions = (2 * numbers(states, choices, states + 1, seed=seed)).softmax(-1)[..., 1:]
    return {"rewards": numbers(states, choices, seed=seed + 1), "transitions": transitions}


def _corridor(states: int) -> dict[str, Any]:
    """Leave for a little, or go on towards a lot. Each round of improvement wins over one state."""
    rewards, transitions = torch.zeros(states, 3), torch.zeros(states, 3, states)
    rewards[:, 0], rewards[:, 2], rewards[-1, 1] = 1.0, -20.0, 2.0
    transitions[:, 1] = torch.eye(states + 1)[1:, :-1]
    return {"rewards": rewards, "transitions": transitions}


def _q(values: Tensor, rewards: Tensor, transitions: Tensor, gamma: float) -> Tensor:
    return rewards + gamma * torch.einsum("skn,n->sk", transitions, values)


def _state_values(q_values: Tensor, policy: Tensor | None, slip: str) -> Tensor:
    weighted = q_values if policy is None else policy * q_values
    wrong = {"mean": q_values.mean(-1), "max": q_values.amax(-1), "argmax": q_values.argmax(-1)}
    wrong |= {"weighted mean": weighted.mean(-1), "weighted max": weighted.amax(-1)}
    if policy is None:
        return wrong.get(slip, q_values.amax(-1))
    wrong["likeliest"] = (_greedy(policy) * q_values).sum(-1)
    return wrong.get(slip, weighted.sum(-1))


def _swept(
    policy: Tensor | None,
    rewards: Tensor,
    transitions: Tensor,
    gamma: float,
    sweeps: int,
    slip: str = "",
) -> Tensor:
    """Policy evaluation, or with no policy value iteration."""
    values = torch.zeros(len(rewards))
    for _ in range({"once": 1, "more": sweeps + 1, "fewer": sweeps - 1}.get(slip, sweeps)):
        for state in range(len(values)) if slip == "in place" else [slice(None)]:
            q_values = _q(values, rewards, transitions, gamma)
            found = _state_values(q_values, policy, slip)
            values[state] = (found + values * (slip == "added"))[state]
    return values


def _best_values(
    rewards: Tensor, transitions: Tensor, gamma: float, sweeps: int, slip: str = ""
) -> Tensor:
    values = _swept(None, rewards, transitions, gamma, sweeps, slip)
    if slip == "overall" and sweeps:
        earlier = _best_values(rewards, transitions, gamma, sweeps - 1, slip)
        return _q(earlier.expand_as(values), rewards, transitions, gamma).max()
    return _greedy(_q(values, rewards, transitions, gamma)) if slip == "policy" else values


def _greedy(q_values: Tensor) -> Tensor:
    return torch.eye(q_values.shape[-1])[q_values.argmax(-1)]


def _improved(
    rewards: Tensor, transitions: Tensor, gamma: float, rounds: int, sweeps: int, slip: str = ""
) -> Tensor:
    policy = torch.ones_like(rewards) / rewards.shape[-1]
    for _ in range({"once": 1, "more": rounds + 1}.get(slip, rounds)):
        gamma, sweeps = 0.9 if slip == "gamma" else gamma, 200 if slip == "sweeps" else sweeps
        judged = None if slip == "optimal" else policy
        values = _swept(judged, rewards, transitions, gamma, sweeps)
        wrong = {"rewards": rewards, "next values": transitions @ values}
        policy = _greedy(wrong.get(slip, _q(values, rewards, transitions, gamma)))
    return values if slip == "values" and rounds else policy


_SIZES = [(3, 2, 0.5, 1), (2, 2, 0.5, 3), (4, 3, 0.9, 4), (3, 2, 0.9, 0)]  # S, K, gamma, sweeps
_SWEEPS = {
    "once": "This is the result of one sweep. Is the return inside the loop? Does each sweep "
    "start from the values that the last one made?",
    "more": "This is one sweep too many. Start from zeros, and loop `sweeps` times.",
    "fewer": "This is one sweep too few. Start from zeros, and loop `sweeps` times.",
    "in place": "Later states already see this sweep's new values. That converges too, but here "
    "each sweep should use only the previous one's. Compute all of Q first.",
    "added": "The new values are added to the old. They should replace them.",
}

EXERCISES = {
    "mean_return": Exercise(
        lambda rewards, gamma: _returns(rewards, gamma).mean(),
        [
            {"rewards": tensor([[1.0, 0.0], [2.0, 8.0], [4.0, 0.0]]), "gamma": 0.5},
            {"rewards": numbers(4, 4, seed=0), "gamma": 0.9},
        ],
        {
            "Nothing is discounted. Row t needs the weight gamma ** t.": lambda r, g: r.sum(
                0
            ).mean(),
            "The first reward is discounted too. Its weight is gamma ** 0, which is 1.": (
                lambda r, g: g * _returns(r, g).mean()
            ),
            "Every reward is multiplied by gamma once. Row t needs the weight gamma ** t.": (
                lambda r, g: g * r.sum(0).mean()
            ),
            "The early rewards are discounted most. If you use total = reward + gamma * total, go "
            "through the rows backwards.": lambda r, g: _returns(r.flip(0), g).mean(),
            "Only the last row counts. Add each row to the total, with += in place of =.": (
                lambda r, g: g ** (len(r) - 1) * r[-1].mean()
            ),
            "These are the episodes' returns. Take their mean.": _returns,
            "This adds the episodes up. Take their mean.": lambda r, g: _returns(r, g).sum(),
            "This averages over the steps too. Sum over those, and average over the episodes.": (
                lambda r, g: _returns(r, g).mean() / len(r)
            ),
            "The axes are swapped. Each column is an episode, and time runs down the rows.": (
                lambda r, g: _returns(r.T, g).mean()
            ),
        },
        shape_hint="The weights go down the rows: give them the shape [T, 1], with [:, None].",
    ),
    "action_values": Exercise(
        _q,
        [
            {"values": numbers(states, seed=5), **_model(states, choices, 0), "gamma": gamma}
            for states, choices, gamma in [(2, 2, 0.5), (4, 3, 0.9)]
        ],
        {
            "The next value is not discounted.": lambda v, r, p, g: _q(v, r, p, 1),
            "The reward is discounted too. Only the next value should be.": lambda v, r, p, g: _q(
                v, g * r, p, g
            ),
            "The reward is missing.": lambda v, r, p, g: _q(v, 0 * r, p, g),
            "This weights the value of the state that we leave. Use that of the next state, which "
            "is the last axis of transitions.": lambda v, r, p, g: r + g * p.sum(-1) * v[:, None],
            "This takes a mean over the next states. The probabilities do that, so sum.": (
                lambda v, r, p, g: _q(v, r, p, g / len(v))
            ),
            "The reward is weighted by the probability of going on, so an episode's last reward is "
            "lost. Add it outside the sum.": lambda v, r, p, g: _q(v, r * p.sum(-1), p, g),
        },
    ),
    "evaluate_policy": _Loop(
        _swept,
        [
            {
                "policy": numbers(s, k, seed=7).softmax(-1),
                **_model(s, k, 2),
                "gamma": g,
                "sweeps": n,
            }
            for s, k, g, n in _SIZES
        ],
        slips(
            _swept,
            {
                "mean": "This counts all actions alike. Weight each by the policy's probability.",
                "max": "This takes the best action's value. Average them by the policy.",
                "weighted mean": "This takes the mean of policy * Q. The policy's probabilities "
                "already do the averaging, so sum.",
                "weighted max": "This takes the largest entry of policy * Q. Sum over the actions.",
                "likeliest": "This counts only the policy's likeliest action. Weight every action "
                "by its probability.",
                **_SWEEPS,
            },
        ),
    ),
    "greedy_policy": Exercise(
        _greedy,
        [
            {"q_values": tensor([[1.0, 3.0], [5.0, 4.0]])},
            {"q_values": tensor([[2.0, 2.0, 0.0], [-3.0, -1.0, -2.0], [0, 1, 1], [4, 0, 1]])},
        ],
        {
            "These are the best actions' numbers. Turn each into a row with a single 1.": (
                lambda q: q.argmax(-1)
            ),
            "Actions that tie each get a 1, so the row sums to more than 1. Take only the first.": (
                lambda q: (q == q.amax(-1, keepdim=True)).float()
            ),
            "Every row gets every state's best action. Index the rows with torch.arange, and not "
            "with a colon.": lambda q: _greedy(q).amax(0).expand_as(q),
            "The best action gets its value. It should get the probability 1.": (
                lambda q: _greedy(q) * q
            ),
            "A softmax gives every action some probability. Give all of it to the best.": (
                lambda q: q.softmax(-1)
            ),
            "This picks the worst action.": lambda q: _greedy(-q),
            "This picks the best state for each action. Take the argmax along the last axis.": (
                lambda q: _greedy(q.T).T
            ),
            "A column is missing where no state takes the last action. Tell one_hot how many "
            "actions there are.": lambda q: torch.nn.functional.one_hot(q.argmax(-1)).float(),
        },
    ),
    "policy_iteration": _Loop(
        _improved,
        [
            {**_corridor(5), "gamma": 0.9, "rounds": 3, "sweeps": 20},
            {**_corridor(5), "gamma": 0.7, "rounds": 4, "sweeps": 20},
            {**_model(12, 3, 4), "gamma": 0.9, "rounds": 1, "sweeps": 30},
            {**_model(30, 4, 6), "gamma": 0.9, "rounds": 2, "sweeps": 1},
            {**_model(3, 2, 8), "gamma": 0.9, "rounds": 0, "sweeps": 5},
        ],
        slips(
            _improved,
            {
                "once": "This is the result of one round. Is the return inside the loop? Does each "
                "round evaluate the policy that the last one made?",
                "more": "This is one round too many.",
                "values": "These are the values. Return the policy.",
                "gamma": "The discount is a number of your own. Pass `gamma` on.",
                "sweeps": "The number of sweeps is your own. Pass `sweeps` on.",
                "rewards": "The policy is greedy for the rewards alone. Use the action values.",
                "next values": "The policy is greedy for the next states' values alone, without "
                "the reward for getting there. Use your action_values, which adds it.",
                "optimal": "This uses the best policy's values. Evaluate the present policy.",
            },
        ),
    ),
    "value_iteration": _Loop(
        _best_values,
        [
            {**_model(states, choices, 2), "gamma": gamma, "sweeps": sweeps}
            for states, choices, gamma, sweeps in _SIZES
        ],
        slips(
            _best_values,
            {
                "mean": "This averages the actions. Take the best.",
                "argmax": "These are the best actions' numbers, which argmax gives. Take their "
                "values, with .amax(dim=-1).",
                "overall": "This takes the largest of the whole table. Pass dim=-1.",
                "policy": "This is the greedy policy. Return the values.",
                **_SWEEPS,
            },
        ),
    ),
}

SPEC = LessonSpec(
    title="MDPs",
    notebook="foundations/1_mdp.ipynb",
    prerequisites=("start",),
    minutes=90,
    writes="Bellman backups, policy iteration, value iteration",
    learns="A stochastic gridworld, from its known model",
    exercises=EXERCISES,
)


def diagram() -> style.Picture:
    boxes = {
        "policy": (0, 0, "table", "policy\n[S, K]"),
        "values": (1.5, 0, "table", "values\n[S]"),
        "q": (1.5, 1.2, "table", "action values\n[S, K]"),
        "model": (3, 0.6, "environment", "the model:\nrewards, transitions"),
    }
    arrows = ["policy values 0 evaluate_policy", "values q 0 action_values"]
    return flow(boxes, [*arrows, "q policy 0 greedy_policy", "model values", "model q"], [])
