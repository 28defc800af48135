"""DQN: the second sitting's exercises, the mistakes that people make in them, and the pictures."""

from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, tensor

from rlcourse.course._spec import LessonSpec
from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.checks.procedure import Effects, Procedure, require, slips
from rlcourse.course.checks.stand_ins import tensors
from rlcourse.course.dqn import procedures
from rlcourse.display import style
from rlcourse.display.flow import flow


def _double(online_q: Tensor, target_q: Tensor) -> Tensor:
    return target_q.gather(1, online_q.argmax(1, keepdim=True))[:, 0]


def _n_step(rewards: Tensor, ended: Tensor, gamma: float, slip: str = "") -> tuple[Tensor, Tensor]:
    ends, before = ended.cumsum(0), torch.cat([ended[:1] & False, ended[:-1]])
    wrong = {"runs on": ends >= 0, "drops last": ends == 0, "revives": ~before}
    wrong |= {"one row": ~ended}
    counted = wrong.get(slip, before.cumsum(0) == 0)
    powers = torch.arange(len(rewards))[:, None] + (slip == "first too")
    weights = gamma ** (powers * (slip != "no discount"))
    return (weights * rewards * counted).sum(0), (counted | (slip == "always n")).sum(0)


def _of_n_step(returned: Any, *_: Any) -> Effects:
    sums, steps = tensors(returned, 2, "the sums, then the numbers of steps")
    require(steps.dtype == torch.long, "The second result should be integers, of type torch.long.")
    return {"the sum (the first result)": sums, "the number of steps (the second result)": steps}


def _project(probabilities: Tensor, returns: Tensor, support: Tensor, slip: str = "") -> Tensor:
    atoms, last = torch.eye(len(support)), len(support) - 1
    spacing = 1 if slip == "unit" else (support[-1] - support[0]) / last
    exact = (returns - support[0]) / spacing
    places = exact.clamp(0, last)
    part = {"nearest": places.frac().round(), "swapped": -places % 1}.get(slip, places.frac())
    shares = atoms[places.floor().long()] * (1 - part[..., None])
    shares += atoms[places.ceil().long()] * part[..., None]
    beyond = (1 - (exact - places).abs()).clamp(min=0)
    kept = {"on an atom": places.frac() > 0, "beyond": beyond}.get(slip, 1)
    return torch.einsum("bf,bft->bt", probabilities * kept, shares)


def _by_distance(probabilities: Tensor, returns: Tensor, support: Tensor, slip: str) -> Tensor:
    """The lesson's formula, which has mistakes of its own."""
    distances = (returns.clamp(support[0], support[-1])[..., None] - support).abs()
    spacings = {"undivided": torch.ones(()), "Z gaps": (support[-1] - support[0]) / len(support)}
    shares = 1 - distances / spacings.get(slip, support[1] - support[0])
    shares = shares if slip == "negative" else shares.relu()
    return torch.einsum("bf,btf->bt" if slip == "axes" else "bf,bft->bt", probabilities, shares)


_CHANCES = tensor([[0.2, 0.3, 0.5]])
EXERCISES = {
    "double_values": Exercise(
        _double,
        [
            {"online_q": tensor([[1.0, 3.0]]), "target_q": tensor([[5.0, 2.0]])},
            {"online_q": numbers(6, 3, seed=0), "target_q": numbers(6, 3, seed=1)},
        ],
        {
            "The roles are swapped. online_q selects the action, and target_q evaluates it.": (
                lambda online, target: _double(target, online)
            ),
            "This is ordinary DQN: the target network also selects.": lambda _, t: t.amax(-1),
            "This is the smaller of two maxima. Use target_q's value of online_q's best action.": (
                lambda online, target: torch.minimum(online.amax(-1), target.amax(-1))
            ),
            "The online network also evaluates. Take the value from target_q.": (
                lambda online, _: online.amax(-1)
            ),
            "This takes whole columns. Index the rows too, with torch.arange.": (
                lambda online, target: target[:, online.argmax(-1)]
            ),
        },
    ),
    "n_step_return": Procedure(
        _n_step,
        [
            {"rewards": torch.ones(3, 1), "ended": tensor([[0], [1], [0]]).bool(), "gamma": 0.5},
            {
                "rewards": numbers(4, 5, seed=0),
                "ended": tensor([[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0] * 5, [0, 0, 1, 1, 0]]) > 0,
                "gamma": 0.9,
            },
        ],
        slips(
            _n_step,
            {
                "runs on": "The sum runs on past the episode's end. Stop after the first step on "
                "which `ended` is True.",
                "drops last": "The step that ends an episode is left out. Its reward is real.",
                "revives": "This skips the reward just after an episode's end, but counts later "
                "ones again. They belong to another episode too, so ignore all of them.",
                "one row": "This leaves out just the flagged step. That step counts, and the ones "
                "after it do not.",
                "first too": "The first reward is discounted too. Its weight is gamma ** 0.",
                "no discount": "The rewards are not discounted.",
                "always n": "The sums are right, but the counts are all n. Where an episode ends "
                "early, count only the rewards that are in the sum.",
            },
        ),
        observe=_of_n_step,
    ),
    "dueling_q": Exercise(
        lambda values, advantages: advantages - (advantages.mean(-1, True) - values),
        [
            {"values": tensor([[1.0]]), "advantages": tensor([[1.0, 3.0]])},
            {"values": numbers(3, 3, 1, seed=0), "advantages": numbers(3, 3, 3, seed=1)},
        ],
        {
            "The advantages' mean is not subtracted.": lambda v, a: v + a,
            "This subtracts the mean of the whole batch. Take each state's own, along the last "
            "axis.": lambda v, a: v + a - a.mean(),
            "This averages over the batch. Average over the actions, which are the last axis.": (
                lambda v, a: v + a - a.mean(0)
            ),
            "The actions are the last axis, and there may be more than two axes. Use dim=-1.": (
                lambda v, a: v + a - a.mean(1, True)
            ),
            "The means line up with the wrong axis. Use keepdim=True.": (
                lambda v, a: v + a - a.mean(-1)
            ),
            "This subtracts the largest advantage. The paper tried that too. Use the mean.": (
                lambda v, a: v + a - a.amax(-1, True)
            ),
        },
        differentiate=("values", "advantages"),
    ),
    "project": Exercise(
        _project,
        [
            {"probabilities": _CHANCES, "returns": tensor([found]), "support": torch.arange(3.0)}
            for found in ([1.0, 2.0, 3.0], [0.5, 0.5, 0.5])
        ]
        + [
            {
                "probabilities": numbers(4, 5, seed=0).softmax(-1),
                "returns": 4 * numbers(4, 5, seed=1) + 1,
                "support": torch.linspace(-3, 5, 5),
            }
        ],
        slips(
            _project,
            {
                "on an atom": "A return that lies exactly on an atom loses its probability. That "
                "atom should get all of it.",
                "beyond": "A return beyond the support loses its probability. Clamp it first.",
                "nearest": "All goes to the nearest atom, which shifts the mean. Share it out.",
                "swapped": "The farther atom gets the larger share. The nearer one should.",
                "unit": "This takes the atoms to be 1 apart. Divide distances by their spacing.",
            },
        )
        | slips(
            _by_distance,
            {
                "undivided": "The distances are not divided by the spacing of the atoms.",
                "Z gaps": "The spacing is too small. Between Z atoms there are only Z - 1 gaps.",
                "negative": "Far atoms get negative shares. Clamp the shares at 0.",
                "axes": "The returns and the atoms have changed places. Line the probabilities up "
                "with the returns' axis, and sum over that axis.",
            },
        ),
    ),
}

SPEC = LessonSpec(
    title="DQN",
    notebook="foundations/3_dqn.ipynb",
    prerequisites=("q_learning",),
    minutes=210,
    writes="A Q-network, a replay buffer, the update; Double DQN, n-step returns, duelling, C51",
    learns="CartPole, Acrobot",
    exercises=procedures.EXERCISES | EXERCISES,
    actions=(Discrete,),
    targets={"CartPole-v1": 475, "Acrobot-v1": -100, "MinAtar/Breakout-v1": 10},
    quick={"warmup_steps": 100, "batch_size": 16, "updates_per_step": 0.05, "buffer_size": 500},
    easy={"updates_per_step": 0.1, "batch_size": 32, "warmup_steps": 200},
)


def predicted_and_realised(predicted: Tensor, realised: Tensor, ceiling: float) -> style.Picture:
    """Both along one episode."""
    figure, (axes,) = style.panels(height=2.9)
    axes.plot(predicted, label="predicted: the largest Q")
    axes.plot(realised, label="realised: the discounted return that followed")
    axes.axhline(ceiling, color="black", lw=0.9, ls="--", label="the most that is possible")
    axes.set_ylim(min(0, float(predicted.min())), 1.45 * max(ceiling, float(predicted.max())))
    style.label(axes, "step of the episode", "return", "Predicted and realised returns")
    style.legend(axes, "upper right")
    return figure


def projection(support: Tensor, chances: Tensor, moved: Tensor, found: Tensor) -> style.Picture:
    """A distribution at the next state, after the reward and discount, and back on the atoms."""
    figure, panels = style.panels(3, height=2.3, sharex=True, sharey=True)
    stages = {"at the next state": (support, chances), "r + γ z": (moved, chances)}
    for axes, (name, (x, y)) in zip(
        panels, [*stages.items(), ("projected", (support, found))], strict=True
    ):
        axes.bar(x, y, 0.4 * float(support[1] - support[0]))
        axes.set_xticks(support.tolist())
        style.label(
            axes, "return", "probability" * (axes is panels[0]), f"{name}: mean {x @ y:.2f}"
        )
    return figure


def diagram() -> style.Picture:
    boxes = {
        "env": (0, 0, "environment", "environment"),
        "replay": (0, 1, "data", "replay buffer"),
        "batch": (0, 2, "data", "a batch:\ns, a, r, s′"),
        "policy": (1.5, 0, "data", "ε-greedy"),
        "network": (1.5, 1, "network", "online network"),
        "slow": (1.5, 2, "network", "target network"),
        "loss": (3, 1, "loss", "½ (Q(s, a) − y)²"),
        "targets": (3, 2, "data", "targets y =\nr + γ max Q(s′, ·)"),
    }
    arrows = ["policy env 0 actions", "env replay 0 store", "replay batch 0 draw", "network policy"]
    arrows += ["batch network 0 s, a", "batch slow 0 s′", "slow targets", "targets loss"]
    return flow(boxes, [*arrows, "network loss", "network slow 0 Polyak"], ["loss network -0.2"])
