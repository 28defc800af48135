"""Lesson 00's checks of the network, the collection loop and the update."""

from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import CHOICES, OBSERVATIONS, reported, three_layers
from rlcourse.data import Metrics, Step
from rlcourse.distributions import Categorical
from rlcourse.envs import Envs
from rlcourse.returns import reward_to_go

_ENDLESS = "Its loop does not end. Stop when no episode is running any more."


def _lesson() -> Any:
    return import_module("rlcourse.lessons.reinforce")


def _network(inputs: int, hidden: int, choices: int, slip: str = "") -> nn.Module:
    bend = {"relu": nn.ReLU, "linear": nn.Identity}.get(slip, nn.Tanh)
    second = [] if slip == "shallow" else [nn.Linear(hidden, hidden), bend()]
    last = nn.Linear(hidden, choices)
    after = {"softmax": nn.Softmax(-1), "squashed": nn.Tanh()}.get(slip, nn.Identity())
    network = nn.Sequential(nn.Linear(inputs, hidden), bend(), *second, last, after)
    for parameter in network.parameters() if slip == "zero" else [last.weight, last.bias]:
        nn.init.zeros_(parameter)
    return network


def _when_new(logits: Tensor, weights: list[Tensor]) -> Effects:
    return {
        "A new network's logits should all be 0. Zero the last layer's weight and also its bias, "
        "and let nothing follow it.": not logits.any(),
        "the number of layers whose weights start at 0": sum(not w.any() for w in weights),
    }


class _Short(gymnasium.Env):
    """Each one ends at a step of its own, by a termination or by a truncation."""

    observation_space, action_space = OBSERVATIONS, CHOICES

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.name, self.steps = seed or 0, 0
        return np.array([self.name, 0, 0], np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.steps += 1
        over, cut = self.steps == (2, 4, 3)[self.name % 3], self.name % 3 == 2
        seen = np.array([self.name, self.steps, action], np.float32)
        return seen, (self.steps - 1.0) * (1 + action), over and not cut, over and cut, {}


class _Counted(Envs):
    steps = 0

    def step(self, actions: Tensor) -> Step:
        require(isinstance(actions, Tensor), "envs.step needs a tensor. Draw one with .sample().")
        require(self.steps < 100, _ENDLESS)
        self.steps += 1
        return super().step(actions)


class _Scripted:
    """Stands for an agent and its policy. Its draws follow from the observation, to be compared."""

    calls = draws = 0

    def policy(self, observations: Tensor) -> "_Scripted":
        self.calls += 1
        require(self.calls < 300, _ENDLESS)
        self.drawn = (observations[..., :2].sum(-1).long() + 1) % 3
        return self

    def sample(self) -> Tensor:
        self.draws += 1
        return self.drawn

    def mode(self) -> Tensor:
        return self.drawn * 0


def _game(number: int) -> dict[str, Any]:
    envs = _Counted(_Short, 3 + number // 2, range(number // 2, 3 + 2 * (number // 2)), once=True)
    return {"agent": _Scripted(), "envs": envs, "max_steps": (9, 3)[number % 2]}


def _play(agent: Any, envs: Envs, max_steps: int, slip: str = "") -> Any:
    rows, first = [], envs.observations
    going = torch.ones(envs.num_envs, dtype=torch.bool)
    for _ in range(9 if slip == "no limit" else max_steps):
        seen, before = first if slip == "stale" else envs.observations, going
        policy = agent.policy(seen)
        step = envs.step(actions := policy.mode() if slip == "greedy" else policy.sample())
        ended = step.terminated & (slip != "termination") | step.truncated & (slip != "truncation")
        going = ~ended if slip == "revived" else going & ~ended
        if slip == "in place":
            going = before.copy_(going)
        seen = envs.observations if slip == "successor" else seen
        stored = {"late": going, "unpaid": step.rewards != 0, "inverted": ~before}.get(slip, before)
        rows.append((seen, actions, step.rewards, stored))
        if not (going.all() if slip == "first" else going.any() or slip == "full"):
            break
    return _lesson().Episodes(*map(torch.stack, zip(*rows, strict=True)))


def _of_play(episodes: Any, agent: _Scripted, envs: _Counted, _: int) -> Effects:
    fields = ("observations", "actions", "rewards", "running")
    found = [getattr(episodes, name, None) for name in fields]
    whole = all(isinstance(part, Tensor) for part in found)
    require(whole, "It should return Episodes(...), of four tensors. torch.stack joins a list.")
    seen, actions, rewards, running = (getattr(episodes, name) for name in fields)
    for name, due in zip(
        fields, (torch.float32, torch.int64, torch.float32, torch.bool), strict=True
    ):
        kind = getattr(episodes, name).dtype
        require(kind == due, f"Episodes.{name} should be of type {due}, and is {kind}.")
    require(
        agent.draws <= envs.steps,
        "It samples twice in a step. Store the very action that you take.",
    )
    require(
        len(rewards) == envs.steps,
        f"It plays {envs.steps} steps, and returns {len(rewards)} rows. Keep one row for each "
        "step, the last included.",
    )
    shapes = [list(part.shape) for part in (seen, actions, rewards, running)]
    alike = shapes[0][:-1] == shapes[1] == shapes[2] == shapes[3]
    require(alike, f"The shapes should be [T, N, D] and three times [T, N], and not {shapes}.")
    return {
        "the shape [T, N]": running.shape,
        "`running`": running,
        "`actions`": actions * running,
        "`observations`": seen * running[..., None],
        "`rewards`": rewards,
    }


class _Learner(nn.Module):
    """Plain gradient descent shows the gradient's size, which Adam's first step would hide."""

    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Linear(3, 3)
        self.optimizer = torch.optim.SGD(self.network.parameters(), lr=0.5)
        self.before = nn.utils.parameters_to_vector(self.parameters()).detach().clone()

    def policy(self, observations: Tensor) -> Categorical:
        return Categorical(self.network(observations))

    @property
    def actor(self) -> None:
        require(False, "Call agent.policy. It normalises the observations, and every agent has it.")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter in self.parameters():  # as an earlier update leaves them. A copy has none
            parameter.grad = torch.ones_like(parameter)


def _batch(number: int) -> dict[str, Any]:
    running = torch.arange(5)[:, None] < torch.tensor([5, 2, 4, 3])
    parts = torch.randn(5, 4, 3), torch.randint(3, (5, 4)), (1 + torch.randn(5, 4)) * running
    settings = {"gamma": (0.8, 0.5)[number % 2], "num_envs": 4, "learning_rate": 0.5}
    config = _lesson().Config(estimator=("baseline", "to_go", "total")[number % 3], **settings)
    return {"agent": _Learner(), "episodes": _lesson().Episodes(*parts, running), "config": config}


def _update(agent: Any, episodes: Any, config: Any, slip: str = "") -> Metrics:
    returns = reward_to_go(episodes.rewards, 1.0 if slip == "gamma" else config.gamma)
    returns = episodes.rewards if slip == "rewards" else returns
    copies, running = returns.shape[1], episodes.running
    baselines = returns @ (1 - torch.eye(copies)) / (copies - 1)
    estimator = {"no baseline": "to_go", "estimator": "baseline"}.get(slip, config.estimator)
    weights = {"total": returns[:1], "to_go": returns, "baseline": returns - baselines}[estimator]
    weights = weights.expand_as(returns)
    policy = agent.policy(episodes.observations)
    loss = -(policy.log_prob(episodes.actions) * weights * running).sum() / copies
    if slip != "zero_grad":
        agent.optimizer.zero_grad()
    (-loss if slip == "sign" else loss).backward()
    if slip != "step":
        agent.optimizer.step()
    return {
        "entropy": policy.entropy()[running].mean(),
        "typical_weight": weights[running].abs().mean(),
        "loss": loss,
    }


def _of_update(metrics: Any, agent: _Learner, *_: Any) -> Effects:
    change = nn.utils.parameters_to_vector(agent.parameters()) - agent.before
    return {
        "the network's change": change,
        **reported(metrics, "entropy", "typical_weight", "loss"),
    }


EXERCISES = {
    "policy_network": Procedure(
        _network,
        Cases(lambda n: {"inputs": 4 + n, "hidden": 7 + n, "choices": 2 + n}, 2),
        slips(
            _network,
            {
                "shallow": "This has one hidden layer. The exercise asks for two.",
                "linear": "Without nn.Tanh between them, three linear layers are one linear layer.",
                "relu": "This uses ReLU. That is a fine choice, but the preset is for tanh.",
                "softmax": "These are probabilities. Give logits: the softmax comes later.",
                "squashed": "A tanh after the last layer keeps the policy from ever becoming sure.",
                "zero": "Every layer starts at 0, so no gradient reaches the weights. Zero only "
                "the last.",
            },
        ),
        observe=lambda network, inputs, *_: three_layers(network, inputs, "Tanh", _when_new),
    ),
    "play": Procedure(
        _play,
        Cases(_game, 2),
        slips(
            _play,
            {
                "greedy": "This takes the likeliest action. The gradient needs sampled ones.",
                "stale": "It acts on the first observation again. Read envs.observations anew.",
                "successor": "This stores the observation after the step. Store the one acted on.",
                "late": "An episode's last step is marked as padding. Store `running` as it was "
                "before the step.",
                "in place": "All rows of `running` are one and the same tensor. Make a new one in "
                "each step: &= and running[...] = False change those that you have stored.",
                "inverted": "`running` is inverted. It should be True while the episode goes on.",
                "unpaid": "A reward of 0 is taken for padding. A real step can pay nothing.",
                "termination": "A terminated episode goes on running. Either ending stops it.",
                "truncation": "A truncated episode goes on running. Either ending stops it.",
                "revived": "A finished episode runs again a step later. Once False, stay False.",
                "first": "It stops when the first episode ends. Go on until all have.",
                "full": "It always plays max_steps. Stop once no episode is running.",
                "no limit": "It plays beyond max_steps.",
            },
        ),
        observe=_of_play,
    ),
    "update": Procedure(
        _update,
        Cases(_batch, 3),
        slips(
            _update,
            {
                "step": "The network has not changed. Call loss.backward(), then optimizer.step(), "
                "with no zero_grad between them.",
                "zero_grad": "The last update's gradient is still there, and backward adds to it. "
                "Call optimizer.zero_grad() first.",
                "sign": "It steps the wrong way. reinforce_loss already has the minus sign.",
                "no baseline": "The weights are the returns. Pass those through step_weights.",
                "estimator": "It always subtracts the baseline. Let step_weights decide, from "
                "config.estimator.",
                "rewards": "The weights are made from single rewards. Use the rewards-to-go.",
                "gamma": "The rewards are not discounted. Use config.gamma.",
            },
        ),
        observe=_of_update,
    ),
}
