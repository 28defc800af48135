"""Q-learning: the exercises, and the mistakes that people make in them."""

from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, tensor

from rlcourse.course._spec import LessonSpec
from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.checks.procedure import slips
from rlcourse.course.q_learning import procedures
from rlcourse.display import style
from rlcourse.display.flow import flow
from rlcourse.returns import reward_to_go


def _episodes(*paths: list[int]) -> list[dict[str, Any]]:
    first = {"values": tensor([2.0, 4.0]), "states": tensor([0, 1]), "rewards": tensor([1.0, 8.0])}
    return [first | {"rate": 0.25, "gamma": 0.5}] + [
        {
            "values": numbers(6, seed=1),
            "states": tensor(path),
            "rewards": numbers(len(path), seed=2),
        }
        | {"rate": 0.3, "gamma": 0.9}
        for path in paths
    ]


def _moved(value: Tensor, target: Tensor, rate: float, slip: str) -> Tensor:
    share = {"all the way": 1, "1 - rate": 1 - rate, "away": -rate}.get(slip, rate)
    return value + share * (target - value * (slip != "no error"))


def _monte_carlo(
    values: Tensor, states: Tensor, rewards: Tensor, rate: float, gamma: float, slip: str = ""
) -> Tensor:
    returns = reward_to_go(rewards, 1 if slip == "no discount" else gamma)
    from_start = gamma ** torch.arange(len(rewards)) * returns
    past = reward_to_go(rewards.flip(0), gamma).flip(0)
    wrong = {"whole": returns[0], "rewards": rewards, "from start": from_start, "past": past}
    new, states = values.clone(), torch.arange(len(states)) if slip == "time" else states
    steps = list(zip(states, wrong.get(slip, returns).expand(len(states)), strict=True))
    for state, target in steps[1:] if slip == "no first" else steps:
        new[state] = _moved((values if slip == "once" else new)[state], target, rate, slip)
    return new


def _td_zero(
    values: Tensor, states: Tensor, rewards: Tensor, rate: float, gamma: float, slip: str = ""
) -> Tensor:
    old = torch.cat([values, torch.zeros(1)])  # the last entry stands for the end
    new, last = old.clone(), states[-1:] if slip == "no end" else tensor([-1])
    wrong = {"time": torch.arange(1, len(states)), "neighbour": states[:-1] + 1}
    following = wrong.get(slip, states[1:])
    steps = list(zip(states, rewards, torch.cat([following, last]), strict=True))
    for state, reward, after in {"backwards": steps[::-1], "short": steps[:-1]}.get(slip, steps):
        ahead = after.clamp(min=0) if slip == "number" else (old if slip == "stale" else new)[after]
        ahead = ahead * (1 if slip == "no discount" else gamma)
        new[state] = _moved(new[state], reward + ahead, rate, slip)
    return new[:-1]


def _epsilon_greedy(q_values: Tensor, epsilon: float, slip: str = "") -> Tensor:
    largest = q_values.max() if slip == "batch" else q_values.amax(-1, keepdim=True)
    count, best = q_values.shape[-1], (q_values >= largest).float()
    first = torch.eye(count)[q_values.argmax(-1)]
    greedy = {"first": first, "each": best}.get(slip, best / best.sum(-1, keepdim=True))
    if slip == "others":
        return greedy * (1 - epsilon) + (1 - greedy) * epsilon / (count - 1)
    share = 1 - epsilon if slip == "swapped" else epsilon
    return greedy * (1 - share) + share / {"undivided": 1, "rows": len(q_values)}.get(slip, count)


def _steps(*more: str) -> list[dict[str, Any]]:
    cases: list[dict[str, Any]] = [
        {"rewards": tensor([1.0, 1.0]), "next_q": tensor([[4.0, 1.0], [4.0, 1.0]])}
        | {"next_actions": tensor([1, 1]), "terminated": tensor([False, True]), "gamma": 0.5},
        {"rewards": numbers(5, seed=0), "next_q": numbers(5, 3, seed=1) - 1}
        | {"next_actions": tensor([2, 0, 1, 1, 0]), "terminated": torch.arange(5) == 3}
        | {"gamma": 0.9},
    ]
    return [{k: v for k, v in case.items() if k != "next_actions" or k in more} for case in cases]


def _sarsa(
    rewards: Tensor, next_q: Tensor, actions: Tensor, ended: Tensor, gamma: float, slip: str = ""
) -> Tensor:
    others = {"max": next_q.amax(-1), "mean": next_q.mean(-1), "batch": next_q.max()}
    others |= {"columns": next_q[:, actions], "argmax": next_q.argmax(-1)}
    others |= {"unsqueezed": next_q.gather(1, actions[:, None])}
    ahead = others.get(slip, next_q.gather(1, actions[:, None])[:, 0])
    goes_on = {"no mask": ended | True, "inverted": ended}.get(slip, ~ended)
    targets = rewards + (1 if slip == "no discount" else gamma) * ahead * goes_on
    return targets * goes_on if slip == "all masked" else targets


def _q_learning(r: Tensor, next_q: Tensor, ended: Tensor, gamma: float, slip: str = "") -> Tensor:
    return _sarsa(r, next_q, next_q.argmax(-1), ended, gamma, slip)


_TWICE = {
    "values": numbers(3, seed=3),
    "states": tensor([1, 2, 1]),
    "rewards": tensor([1.0, -1, 3]),
}
_MOVING = {
    "all the way": "The value jumps all the way to its target. Move it by `rate` times the error.",
    "1 - rate": "The value moves by 1 - rate of the error. It should move by `rate`.",
    "away": "The value moves away from its target. The error is the target minus the value.",
    "no error": "This adds rate times the target. Add rate times the error: target minus value.",
    "no discount": "What comes later is not discounted. Use gamma.",
}
_ENDING = {
    "no mask": "The next value counts after a termination too. Multiply it by ~terminated.",
    "inverted": "The next value counts only where the episode is over. ~ negates the flags.",
    "all masked": "An episode's last reward is lost. Only the next value is dropped.",
    "no discount": "The next value is not discounted.",
    "mean": "This averages over the next actions. Use the value of one of them.",
    "unsqueezed": "Next values [N, 1] and rewards [N] broadcast to [N, N]. Make both [N].",
}

EXERCISES = {
    "monte_carlo": Exercise(
        _monte_carlo,
        # The state that comes twice has the same return both times, so either order is right.
        [*_episodes([3, 0, 4, 1]), _TWICE | {"rate": 0.3, "gamma": 1.0}],
        slips(
            _monte_carlo,
            {
                **_MOVING,
                "no first": "Step 0 is left out. A range stops before its end, so count down with "
                "reversed(range(len(states))).",
                "once": "A state that is visited twice moves only once. Loop over the steps.",
                "time": "This moves values[t], but t counts steps. The state is states[t].",
                "whole": "Every state gets the whole episode's return. Each has its own: G_t.",
                "rewards": "The target is one reward. It should be the return from that step on.",
                "from start": "The discount counts from the episode's start. Count it from step t.",
                "past": "This sums the rewards before each step. Go through the steps backwards.",
            },
        ),
    ),
    "td_zero": Exercise(
        _td_zero,
        _episodes([3, 1, 3, 4, 1, 0]),
        slips(
            _td_zero,
            {
                **_MOVING,
                "backwards": "This goes backwards. TD learns as it plays: go from the first step.",
                "short": "The last step is left out. Its target is its reward alone.",
                "no end": "The last step looks ahead to a state. After it, the value is 0.",
                "number": "This uses the next state's number as its value. Look it up in `values`.",
                "time": "This looks up values[t + 1], but t counts steps. The next state is "
                "states[t + 1].",
                "neighbour": "This adds 1 to the state's number. The next state is states[t + 1].",
                "stale": "The targets use the values from before the episode. Use the newest.",
            },
        ),
    ),
    "epsilon_greedy": Exercise(
        _epsilon_greedy,
        [
            {"q_values": tensor([[1.0, 5.0, 2.0, 0.0]]), "epsilon": 0.2},
            {"q_values": tensor([[0.0, 0, 0], [-1, -4, -1], [2, 7, 3], [-3, -5, -2]])}
            | {"epsilon": 0.3},
        ],
        slips(
            _epsilon_greedy,
            {
                "first": "A tie goes to the first action. Share 1 - epsilon among all the best.",
                "each": "Each tied action gets all of 1 - epsilon, so the row sums to more than 1.",
                "others": "The random action is never the best one. It is drawn from all K.",
                "swapped": "epsilon is the probability of exploring, and not of being greedy.",
                "batch": "This compares with the largest of the whole batch. Take each row's.",
                "rows": "This divides epsilon by the number of states. Divide it by K.",
                "undivided": "Each action gets all of epsilon. Divide it by the number of actions.",
            },
        ),
        shape_hint="Reduce the last axis with keepdim=True, so that the result is [N, 1].",
    ),
    "sarsa_targets": Exercise(
        _sarsa,
        _steps("next_actions"),
        slips(
            _sarsa,
            {
                **_ENDING,
                "max": "This takes the best next action. Use `next_actions`.",
                "columns": "This takes whole columns. Index the rows too, with torch.arange.",
            },
        ),
    ),
    "q_learning_targets": Exercise(
        _q_learning,
        _steps(),
        slips(
            _q_learning,
            {
                **_ENDING,
                "batch": "This takes the largest of the whole batch. Take each row's.",
                "argmax": "argmax gives the best action's number. Take its value, with amax.",
            },
        ),
    ),
}

SPEC = LessonSpec(
    title="Q-learning",
    notebook="foundations/2_q_learning.ipynb",
    prerequisites=("mdp",),
    minutes=120,
    writes="Monte Carlo, TD(0), ε-greedy, SARSA, the Q-learning loop",
    learns="CliffWalking, FrozenLake",
    exercises=EXERCISES | procedures.EXERCISES,
    actions=(Discrete,),
    observations=Discrete,
    targets={"CliffWalking-v1": -13, "FrozenLake-v1": 0.69},
    quick={"rollout_steps": 4},
)


def diagram() -> style.Picture:
    boxes = {
        "env": (0, 0, "environment", "environment"),
        "step": (0, 1.2, "data", "one step:\ns, a, r, s′"),
        "table": (3, 0, "table", "the table Q\n[S, K]"),
        "policy": (1.5, 0, "data", "ε-greedy\npolicy"),
        "target": (3, 1.2, "data", "target\nr + γ max Q(s′, ·)"),
    }
    arrows = ["table policy 0 the row of s", "policy env 0 a", "env step", "step target 0 r"]
    return flow(boxes, [*arrows, "table target 0.5", "target table 0.5"], [])
