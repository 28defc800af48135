"""DQN's first sitting: the network, the replay buffer, the targets, the loss and the update."""

import inspect
from dataclasses import replace
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from rlcourse.course.checks.procedure import Cases, Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import (
    CHOICES,
    agent_of,
    batch_of,
    flat,
    of_targets,
    reported,
    rollout_of,
    slope,
    tensors,
    three_layers,
)
from rlcourse.data import Batch, Metrics
from rlcourse.optim import decayed, polyak

_CAPACITY = 7
_SETTINGS: dict[str, Any] = {"double": False, "n_steps": 1, "activation": "tanh"}
_SETTINGS |= {"gamma": 0.9, "tau": 0.3, "learning_rate": 0.05, "batch_size": 12, "buffer_size": 40}


def _network(inputs: int, hidden: int, choices: int, slip: str = "") -> nn.Module:
    bend = {"tanh": nn.Tanh, "linear": nn.Identity}.get(slip, nn.ReLU)
    after = {"softmax": nn.Softmax(-1), "positive": nn.ReLU()}.get(slip, nn.Identity())
    layers = [nn.Linear(inputs, hidden), bend(), nn.Linear(hidden, hidden), bend()]
    last = nn.Linear(hidden, 1 if slip == "one" else choices)
    return nn.Sequential(*layers[: 2 if slip == "shallow" else 4], last, after)


def _when_new(_: Tensor, weights: list[Tensor]) -> Effects:
    alive = sum(not weight.any() for weight in weights) <= 1
    return {"Layers that start at 0 pass no gradient on. Keep PyTorch's random start.": alive}


def _rows(names: Tensor) -> dict[str, Tensor]:
    """Transitions in which every column shows which one it belongs to."""
    return {"observations": names[:, None] * torch.ones(2), "rewards": names.float()}


def _buffer(stored: int) -> dict[str, Any]:
    names = torch.zeros(_CAPACITY)
    for count in range(stored):
        names[count % _CAPACITY] = count + 1
    return {"buffer": _rows(names), "stored": stored}


def _store_case(number: int) -> dict[str, Any]:
    stored = (2, 0, 5, 15)[number]
    return _buffer(stored) | {"new": _rows(torch.arange(3.0) + stored + 1)}


def _store(buffer: Any, stored: int, new: Any, slip: str = "") -> None:
    if slip == "one row":
        new = {name: column[-1:] for name, column in new.items()}
    first = {"front": 0, "late": stored + 1, "full": min(stored, _CAPACITY)}.get(slip, stored)
    for name in {"rewards": ["rewards"], "nothing": []}.get(slip, buffer):
        room = _CAPACITY - first % _CAPACITY
        start = 0 if slip == "restart" and room < len(new[name]) else first
        for place, row in enumerate(new[name][: room if slip == "cut" else None], start):
            buffer[name][place % _CAPACITY] = row + buffer[name][place % _CAPACITY] * (slip == "+")
        first += len(new[name]) if slip == "drifts" else 0


def _draw(buffer: Any, stored: int, size: int, slip: str = "") -> dict[str, Tensor]:
    filled = min(stored, _CAPACITY)
    if slip == "uneven":
        places = torch.randint(stored, [size]) % _CAPACITY
        return {name: column[places] for name, column in buffer.items()}
    top = {"all": _CAPACITY, "wrapped": stored % _CAPACITY, "short": filled - 1}.get(slip, filled)
    places = torch.randperm(top)[:size] if slip == "distinct" else torch.randint(top, [size])
    return {
        name: column[torch.randint(top, [size]) if slip == "apart" else places]
        for name, column in buffer.items()
    }


def _of_draw(batch: Any, buffer: Any, _: int, size: int) -> Effects:
    whole = isinstance(batch, dict) and all(isinstance(batch.get(k), Tensor) for k in buffer)
    require(whole, "It should return a dict with a tensor for each of the buffer's columns.")
    names, seen = batch["rewards"], batch["observations"]
    shaped = names.ndim == 1 and seen.shape == (len(names), 2)
    require(shaped, "Each column should keep its shape, apart from the number of rows.")
    counts = names.unique(return_counts=True)[1]
    return {
        "the number of rows": len(names),
        "Use the same row numbers for every column.": seen[:, 0].equal(names),
        "Draw only from the rows that are filled.": names.all(),
        "Every filled row should be able to come up.": len(names.unique()),
        "All filled rows should be equally likely.": counts.max() < 1.5 * counts.min(),
        "Draw the rows at random.": len(names) < size or len(names.diff().unique()) > 2,
    }


def _pair(number: int) -> dict[str, Any]:
    target, network = (nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 2)) for _ in range(2))
    return {"target": target, "network": network, "tau": (0.1, 0.7)[number]}


def _polyak(target: nn.Module, network: nn.Module, tau: float, slip: str = "") -> None:
    if slip in ("grows", "added"):
        for follower, leader in zip(target.parameters(), network.parameters(), strict=True):
            follower.data += tau * leader.data + (1 - tau) * follower.data * (slip == "added")
        return
    ends = (network, target) if slip == "backwards" else (target, network)
    polyak(*ends, {"1 - tau": 1 - tau, "copy": 1.0, "nothing": 0.0}.get(slip, tau))


def _cases(*options: dict[str, Any]) -> Cases:
    """One for each set of options. The next update is number 6."""

    def make(number: int) -> dict[str, Any]:
        agent, config = agent_of("dqn", CHOICES, **_SETTINGS | options[number % len(options)])
        agent.updates, agent.reward_factor = 5, 0.4
        agent.replay.add(rollout_of(CHOICES))
        steps = 1 + torch.arange(12) % config.n_steps if config.n_steps > 1 else 1
        batch = replace(batch_of(CHOICES), rows=torch.arange(12), steps=steps)
        return {"agent": agent, "batch": batch, "config": config}

    return Cases(make, len(options))


def _of_the_lesson(name: str) -> Any:
    return getattr(import_module("rlcourse.lessons.dqn"), name)


def _with_second_sitting(function: Any, *given: Any) -> Any:
    """The given lines call two functions that the learner has not reached yet, so lend those."""
    names = getattr(inspect.unwrap(function), "__globals__", {})
    lent = {name: _of_the_lesson(name) for name in ("double_values", "c51_loss")}
    own = {name: names[name] for name in lent if name in names}
    names |= lent
    try:
        return function(*given)
    finally:
        names |= own
        for name in lent.keys() - own.keys():
            del names[name]


@torch.no_grad()
def _targets(agent: Any, batch: Batch, config: Any, slip: str = "") -> Tensor:
    seen = batch.observations if slip == "same state" else batch.next_observations
    next_q = agent.q_values(agent.network if slip == "fast" else agent.target, seen)
    next_q = agent.target(seen)[0] if slip == "raw" else next_q
    double = config.double and slip != "single"
    best = (agent.q_values(agent.network, batch.next_observations) if double else next_q).argmax(-1)
    ahead = next_q[torch.arange(len(best)), best]
    steps = 1 if slip == "one step" else batch.steps
    discounts = config.gamma * steps if slip == "times" else config.gamma**steps
    return batch.rewards + discounts * ahead * (slip == "no mask" or ~batch.terminated)


def _loss(agent: Any, batch: Batch, config: Any, slip: str = "") -> Any:
    seen = batch.next_observations if slip == "next state" else batch.observations
    every = agent.q_values(agent.target if slip == "slow" else agent.network, seen)
    taken = every.amax(-1) if slip == "max" else every[torch.arange(len(every)), batch.actions]
    taken = {"broadcast": taken[:, None], "columns": every[:, batch.actions]}.get(slip, taken)
    errors = (taken - _targets(agent, batch, config)) * (-1 if slip == "negated" else 1)
    losses = errors * errors * (1 if slip == "no half" else 0.5)
    losses = losses.mean() if slip == "averaged" else losses
    if config.huber and slip != "no huber":
        losses = torch.where(errors.abs() < 1, errors * errors / 2, errors.abs() - 0.5)
    return (losses * (1 if slip == "unweighted" else batch.weights)).mean(), taken, errors


def _of_loss(returned: Any, agent: Any, *_: Any) -> Effects:
    loss, taken, errors = tensors(returned, 3, "the loss, taken_q, then the errors")
    return {
        "the value of the action taken (taken_q)": taken,
        "the error": errors,
        "the loss": loss,
        "the loss's gradient for the network": slope(loss, agent.network),
    }


def _update(agent: Any, batch: Batch, config: Any, slip: str = "") -> Metrics:
    distributional = config.atoms > 1 and slip != "no c51"
    loss_of = _of_the_lesson("c51_loss") if distributional else _loss
    loss, taken, errors = loss_of(agent, batch, config)
    agent.updates += 1
    rate = decayed(config.learning_rate, config.learning_rate_floor, agent.step / 1000)
    waits = agent.updates % config.target_every > 0
    tau = config.tau * {"always": True, "inverted": waits}.get(slip, not waits)
    if slip == "early":
        _polyak(agent.target, agent.network, tau)
    agent.optimizer.minimize(loss, config.learning_rate if slip == "first rate" else rate)
    if slip != "early":
        _polyak(agent.target, agent.network, tau, slip)
    if slip != "no priorities":
        agent.replay.set_priorities(batch.rows, errors.abs())
    return {"q_value": taken.mean() / agent.reward_factor, "loss": loss}


def _of_update(metrics: Any, agent: Any, *_: Any) -> Effects:
    return {
        **agent.optimizer.arguments(),
        "the network's gradient": agent.optimizer.gradient(agent.network),
        "agent.updates": agent.updates,
        "the target network": flat(agent.target),
        "the network's new weights": flat(agent.network),
        "the replay's priorities": agent.replay.state_dict().get("priorities", 0),
        **reported(metrics, "q_value", "loss"),
    }


_GIVEN = "Do not return before the given lines, which see to that."
_BACKWARDS = "The online network is the one that moves. The target network should follow it."
EXERCISES = {
    "q_network": Procedure(
        _network,
        Cases(lambda n: {"inputs": 4 + n, "hidden": 7 + n, "choices": 2 + n}, 2),
        slips(
            _network,
            {
                "shallow": "This has one hidden layer. The exercise asks for two.",
                "linear": "Without nn.ReLU between them, three linear layers are one linear layer.",
                "tanh": "This uses tanh. That can work, but the preset is for ReLU.",
                "softmax": "These are probabilities. A value can be any number: drop the softmax.",
                "positive": "With a ReLU after the last layer, no value can be negative.",
                "one": "This gives one number. Give a value for each of the `choices` actions.",
            },
        ),
        observe=lambda network, inputs, *_: three_layers(network, inputs, "ReLU", _when_new),
    ),
    "store": Procedure(
        _store,
        Cases(_store_case, 4),
        slips(
            _store,
            {
                "nothing": "The buffer has not changed. Assign to rows of its tensors.",
                "rewards": "Only the rewards are stored. Go through all of the buffer's columns.",
                "front": "It always writes at the front. Go on from row `stored`.",
                "one row": "All new rows go to the same place. Each needs a row of its own.",
                "late": "It starts one row late. After `stored` rows, the next is row `stored`.",
                "full": "Once it is full, it always starts at row 0. Use `stored % capacity`.",
                "cut": "Rows that run past the end are lost. They should go on at row 0.",
                "restart": "If the rows do not fit, all go to the front. Fill the end first.",
                "drifts": "Each column goes on where the last one stopped. All of them should "
                "start at the same row.",
                "+": "The new rows are added to the old ones. They should replace them.",
            },
        ),
        observe=lambda _, buffer, *__: {f"the column of {k}": v for k, v in buffer.items()},
        shape_hint="The rows may pass the buffer's end. Take their numbers modulo the capacity.",
    ),
    "draw": Procedure(
        _draw,
        Cases(lambda number: _buffer((4, 10)[number]) | {"size": 3000}, 2),
        slips(
            _draw,
            {
                "all": "It draws rows that are still empty. At first only `stored` are filled.",
                "wrapped": "Once the buffer is full, all of its rows can be drawn. Use min, not %.",
                "short": "The last filled row is never drawn. torch.randint leaves out its top.",
                "apart": "Each column gets rows of its own, which tears the transitions apart.",
                "uneven": "Once it is full, the first rows come up more often. Use min, not %.",
                "distinct": "This cannot give more rows than are stored. Let rows repeat.",
            },
        ),
        observe=_of_draw,
    ),
    "polyak_step": Procedure(
        _polyak,
        Cases(_pair, 2),
        slips(
            _polyak,
            {
                "nothing": "The target has not changed. `slow = ...` only renames: use +=.",
                "grows": "This adds tau times the online weight, so the target keeps growing. Add "
                "tau times the difference between the two weights.",
                "added": "The new weight is added to the old one. It should replace it: use copy_.",
                "backwards": _BACKWARDS,
                "1 - tau": "The target moves by 1 - tau. It should move by tau.",
                "copy": "The target becomes a copy. It should move only the fraction tau.",
            },
        ),
        observe=lambda _, slow, fast, __: {"the target": flat(slow), "the network": flat(fast)},
    ),
    "td_targets": Procedure(
        _targets,
        _cases({}, {"n_steps": 3}, {"double": True}),
        slips(
            _targets,
            {
                "fast": "The targets come from the online network. Use agent.target.",
                "same state": "The targets look at the same state. Use the next observations.",
                "raw": "The network sees raw observations. Use agent.q_values, which normalises.",
                "no mask": "The next value counts after a termination. Use q_learning_targets.",
                "one step": "This discounts once, however many steps lie between the two states. "
                "Use config.gamma ** batch.steps.",
                "times": "This multiplies gamma by the steps. Raise it to their power, with **.",
                "single": "This ignores config.double. Set next_q above the given `if`, and make "
                "the targets from it below.",
            },
        ),
        observe=of_targets,
        shape_hint="agent.q_values gives [B, K], but a network that you call directly does not.",
        call=_with_second_sitting,
    ),
    "dqn_loss": Procedure(
        _loss,
        _cases({}, {"huber": True}),
        slips(
            _loss,
            {
                "next state": "This values the action in the next state. Use batch.observations.",
                "slow": "These are the target network's values. It is agent.network that learns.",
                "max": "This trains each state's best action. Train the one that was taken.",
                "broadcast": "Values [B, 1] minus targets [B] make [B, B]. Both should be [B].",
                "columns": "This takes whole columns, which makes [B, B]. Index the rows too, with "
                "torch.arange.",
                "negated": "The errors have the wrong sign. Here they are values minus targets.",
                "no half": "The loss lacks its factor of 0.5.",
                "averaged": "Keep `losses` as [B]. The given line weights them and takes the mean.",
                "no huber": f"This ignores config.huber. {_GIVEN}",
                "unweighted": f"This ignores batch.weights. {_GIVEN}",
            },
        ),
        observe=_of_loss,
    ),
    "update": Procedure(
        _update,
        _cases({}, {"target_every": 4, "priority_exponent": 1.0}, {"target_every": 3, "atoms": 3}),
        slips(
            _update,
            {
                "first rate": "config.learning_rate is only where the rate starts. Use `rate`.",
                "nothing": "The target network never moves. Call polyak_step whenever "
                "agent.updates is a multiple of config.target_every.",
                "backwards": _BACKWARDS,
                "early": "The target moves before the gradient step. Here it moves after it.",
                "always": "The target moves at every update. It should wait: see target_every.",
                "inverted": "The target moves when it should wait. It is due at a remainder of 0.",
                "no c51": "This calls dqn_loss even when config.atoms asks for C51. Step on the "
                "`loss` that the given line has made.",
                "no priorities": f"Prioritised replay gets no new priorities. {_GIVEN}",
            },
        ),
        observe=_of_update,
        call=_with_second_sitting,
    ),
}
