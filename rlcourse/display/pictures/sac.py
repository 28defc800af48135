"""Pictures for lesson 04."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from rlcourse.display import style
from rlcourse.experiments import mean_interval


def density_against_samples(
    actions: Tensor, densities: Mapping[str, Tensor], samples: Tensor
) -> style.Picture:
    """Candidate densities over a histogram of real draws."""
    figure, (axes,) = style.panels(height=2.9)
    axes.hist(
        samples, 60, range=(-1, 1), density=True, color="#D5D5D5", label="actions really drawn"
    )
    for name, density in densities.items():
        axes.plot(actions, density, label=name)
    style.label(axes, "action", "density")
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
    style.label(left, "action", "Q")
    style.label(right, "action", "density")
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
    for axes, name in (
        (left, "soft discounted return"),
        (right, "predicted − realised, 95% interval"),
    ):
        style.label(axes, "environment steps", name)
        style.step_axis(axes)
        style.legend(axes)
    return figure
