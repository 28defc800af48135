"""Lesson 04: its exercises, the mistakes that people make in them, and its pictures."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, tensor

from rlcourse.course._spec import LessonSpec
from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.sac import procedures
from rlcourse.display import style
from rlcourse.display.flow import flow
from rlcourse.distributions import log_tanh_slope
from rlcourse.sweeps.statistics import mean_interval


def _critic(q_values: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return (weights * (q_values - targets.detach()) ** 2).sum() / (2 * len(targets))


def _naive_log_slope(raw: Tensor, tiny: float) -> Tensor:
    return (1 - raw.tanh() ** 2 + tiny).log().sum(-1)


EXERCISES = {
    "critic_loss": Exercise(
        _critic,
        [
            {
                "q_values": numbers(critics, rows, seed=0),
                "targets": numbers(rows, seed=1),
                "weights": numbers(rows, seed=2).sigmoid(),
            }
            for critics, rows in [(2, 3), (1, 4), (3, 5)]
        ],
        {
            "The gradient flows into the targets. Detach them.": (
                lambda q, y, w: 0.5 * (w * (q - y) ** 2).mean(1).sum()
            ),
            "This ignores the row weights.": lambda q, y, w: _critic(q, y, torch.ones_like(w)),
            "The weights are squared too. Square the error, then weight it.": (
                lambda q, y, w: _critic(q, y, w**2)
            ),
            "This averages over the critics. Average over the rows, and sum over the critics.": (
                lambda q, y, w: _critic(q, y, w) / len(q)
            ),
            "The axes are swapped. Average over the rows, axis 1, and sum over the critics.": (
                lambda q, y, w: _critic(q, y, w) * len(y) / len(q)
            ),
            "Only the smaller Q is trained. Every critic must learn from every row.": (
                lambda q, y, w: _critic(q.amin(0), y, w)
            ),
            "The factor 1/2 is missing.": lambda q, y, w: 2 * _critic(q, y, w),
        },
        differentiate=("q_values", "targets"),
    ),
    "soft_value": Exercise(
        lambda q, p, alpha: q.amin(0) - alpha * p,
        [
            {"q_values": numbers(critics, 4, seed=0), "log_probs": numbers(4, seed=1), "alpha": 0.3}
            for critics in (2, 1, 3)
        ],
        {
            "This averages the critics. Take the smallest.": lambda q, p, a: q.mean(0) - a * p,
            "This takes the largest critic, which makes overestimation worse.": (
                lambda q, p, a: q.amax(0) - a * p
            ),
            "This takes one minimum over the whole batch. Take it over axis 0 only.": (
                lambda q, p, a: q.min() - a * p
            ),
            "This penalises entropy. The bonus is minus the log-probability.": (
                lambda q, p, a: q.amin(0) + a * p
            ),
            "The bonus is not multiplied by alpha.": lambda q, p, a: q.amin(0) - p,
            "The log-probabilities are detached, so nothing keeps the actor's entropy up.": (
                lambda q, p, a: q.amin(0) - a * p.detach()
            ),
            "The entropy bonus is missing.": lambda q, p, a: q.amin(0),
            "Q is detached, but it is what shows the actor which way to move.": (
                lambda q, p, a: q.amin(0).detach() - a * p
            ),
        },
        differentiate=("q_values", "log_probs"),
    ),
    "reparameterized_sample": Exercise(
        lambda mean, log_std, noise: torch.addcmul(mean, log_std.exp(), noise),
        [
            {
                name: numbers(*shape, seed=seed)
                for seed, name in enumerate(["mean", "log_std", "noise"])
            }
            for shape in [(2, 1), (4, 3)]
        ],
        {
            "This scales the noise by log_std. Exponentiate it first.": lambda m, s, e: m + s * e,
            "This scales the noise by the variance, not the standard deviation.": (
                lambda m, s, e: m + (2 * s).exp() * e
            ),
            "The sample is detached. The point is that gradients flow through it.": (
                lambda m, s, e: (m + s.exp() * e).detach()
            ),
            "This is the action. Return u, before the tanh.": lambda m, s, e: (
                m + s.exp() * e
            ).tanh(),
        },
        differentiate=("mean", "log_std"),
    ),
    "squashed_log_prob": Exercise(
        lambda raw, raw_log_probs: raw_log_probs - log_tanh_slope(raw).sum(-1),
        [
            {"raw": tensor([[0.0, 1.0]]), "raw_log_probs": tensor([-2.0])},
            {"raw": numbers(4, 3, seed=0), "raw_log_probs": numbers(4, seed=1)},
            {"raw": tensor([[50.0], [-50.0]]), "raw_log_probs": tensor([-1.0, -1.0])},
        ],
        {
            "The correction is missing: this is the density of u, not of tanh(u).": lambda u, p: p,
            "The correction has the wrong sign. Where tanh squeezes, the density rises.": (
                lambda u, p: p + log_tanh_slope(u).sum(-1)
            ),
            "This averages the correction over the action's components. Sum it.": (
                lambda u, p: p - log_tanh_slope(u).mean(-1)
            ),
            "This sums over the whole batch. Sum over the last axis only.": (
                lambda u, p: p - log_tanh_slope(u).sum()
            ),
            "raw_log_probs is counted once for each component. Sum only the correction.": (
                lambda u, p: (p[:, None] - log_tanh_slope(u)).sum(-1)
            ),
            "For a large u, 1 - tanh(u)^2 rounds to 0. Use the softplus form.": (
                lambda u, p: p - _naive_log_slope(u, 0.0)
            ),
            "The small constant avoids infinity, but for a large u the value is wrong and the "
            "gradient is gone. Use the softplus form.": lambda u, p: p - _naive_log_slope(u, 1e-6),
            "exp(-2u) overflows for a very negative u. Let softplus compute log(1 + exp(x)).": (
                lambda u, p: p - 2 * (0.6931472 - u - (1 + (-2 * u).exp()).log()).sum(-1)
            ),
            "The factor 2 multiplies only log 2. It belongs on all three terms, so add brackets.": (
                lambda u, p: p - (log_tanh_slope(u) / 2 + 0.6931472).sum(-1)
            ),
            "softplus is given 2u. In the boxed formula it takes -2u.": (
                lambda u, p: p - (log_tanh_slope(u) - 4 * u).sum(-1)
            ),
            "The factor 2 is missing: the derivative of tanh is a square.": (
                lambda u, p: p - log_tanh_slope(u).sum(-1) / 2
            ),
        },
        differentiate=("raw", "raw_log_probs"),
    ),
    "temperature_loss": Exercise(
        lambda log_alpha, entropies, target: (log_alpha * (entropies.detach() - target)).mean(),
        [
            {"log_alpha": tensor(-1.5), "entropies": tensor([0.325]), "target": 0.5},
            {"log_alpha": tensor(0.7), "entropies": numbers(5, seed=0), "target": -1.0},
        ],
        {
            "The sign is flipped. With too little entropy, going downhill must raise alpha.": (
                lambda a, h, t: a * (t - h.detach().mean())
            ),
            "The gradient flows into the entropies, and so into the actor. Detach them.": (
                lambda a, h, t: a * (h.mean() - t)
            ),
            "This is the paper's form. It has the same fixed point, but slows down as alpha "
            "shrinks. Multiply by log_alpha.": lambda a, h, t: a.exp() * (h.detach().mean() - t),
            "The entropies are negated, as if they were log-probabilities. Use them as given.": (
                lambda a, h, t: a * (-h.detach().mean() - t)
            ),
            "The target is added. These are entropies, not log-probabilities: subtract it.": (
                lambda a, h, t: a * (h.detach().mean() + t)
            ),
        },
        differentiate=("log_alpha", "entropies"),
    ),
}

SPEC = LessonSpec(
    title="SAC",
    notebook="04_sac.ipynb",
    prerequisites=("sil", "dqn"),
    minutes=180,
    writes="The soft value, the reparameterisation trick, temperature tuning, the update",
    learns="Pendulum",
    exercises=EXERCISES | procedures.EXERCISES,
    actions=(Box,),
    targets={"Pendulum-v1": -200},
    quick={"warmup_steps": 100, "batch_size": 16, "updates_per_step": 0.05, "buffer_size": 500},
    easy={"updates_per_step": 0.1, "batch_size": 32, "warmup_steps": 200},
)


def density_against_samples(
    actions: Tensor, densities: Mapping[str, Tensor], samples: Tensor
) -> style.Picture:
    """Candidate densities over a histogram of real draws."""
    figure, (axes,) = style.panels(height=2.9)
    axes.hist(samples, 60, range=(-1, 1), density=True, color="#D5D5D5", label="sampled actions")
    for name, density in densities.items():
        axes.plot(actions, density, label=name)
    style.label(axes, "action", "density", "The density of a squashed Gaussian")
    style.legend(axes, "upper left")
    return figure


def fitted_policy(
    actions: Tensor, q_values: Tensor, ideal: Tensor, fitted: Tensor, std: float
) -> style.Picture:
    """A critic, and the best squashed Gaussian beside the ideal policy."""
    figure, (left, right) = style.panels(2, height=3.0)
    left.plot(actions, q_values, color="black")
    right.fill_between(actions, ideal, color="#D5D5D5", label="ideal: exp(Q/α), normalised")
    right.plot(actions, fitted, label=f"fitted: σ = {std:.2f} before the tanh")
    right.set_ylim(0, 1.6 * float(ideal.max()) + 0.5)
    style.label(left, "action", "Q", "The critic")
    style.label(right, "action", "density", "The ideal policy, and the best squashed Gaussian")
    style.legend(right, "upper left")
    return figure


def predicted_against_realised(
    steps: list[int], results: Mapping[str, np.ndarray]
) -> style.Picture:
    """`results` maps a variant to [seeds, steps, 2]: the predicted and the realised return."""
    figure, (left, right) = style.panels(2)
    for (name, runs), colour in zip(results.items(), style.COLOURS, strict=False):
        predicted, realised = runs[..., 0], runs[..., 1]
        left.plot(steps, predicted.mean(0), "--", color=colour, label=f"{name}: predicted")
        left.plot(steps, realised.mean(0), color=colour, label=f"{name}: realised")
        mean, low, high = mean_interval(predicted - realised)
        right.plot(steps, mean, color=colour, label=name)
        right.fill_between(steps, low, high, color=colour, alpha=0.2, lw=0)
    right.axhline(0, color="black", lw=0.8)
    for axes, name, title in (
        (left, "soft discounted return", "Predicted and realised returns"),
        (right, "predicted − realised", "The critics' bias"),
    ):
        style.label(axes, "environment steps", name, title)
        style.step_axis(axes)
        style.legend(axes)
    return figure


def diagram() -> style.Picture:
    boxes = {
        "env": (0, 0, "environment", "environment"),
        "replay": (0, 1, "data", "replay buffer"),
        "batch": (0, 2, "data", "a batch:\ns, a, r, s′"),
        "actor": (1.5, 0, "network", "actor"),
        "critics": (1.5, 1, "network", "two critics"),
        "slow": (1.5, 2, "network", "target networks,\nat s′ and a fresh action"),
        "value": (3, 0, "loss", "minus soft_value,\ntemperature_loss"),
        "loss": (3, 1, "loss", "critic_loss"),
        "targets": (3, 2, "data", "targets\nr + γ V(s′)"),
    }
    arrows = ["actor env 0 actions", "env replay", "replay batch", "batch critics 0 s, a"]
    arrows += ["batch slow", "slow targets", "targets loss", "critics loss", "critics value"]
    arrows += ["actor critics 0 a fresh action", "critics slow 0 Polyak", "actor value 0 log π"]
    gradients = ["loss critics -0.2", "value critics 0.15", "critics actor -0.9", "value actor 0.2"]
    return flow(boxes, arrows, gradients)
