"""Pictures for lesson 01."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from rlcourse.display import style


def return_weights(on_returns: Tensor, on_errors: Tensor) -> style.Picture:
    """GAE's weight on each n-step advantage, and on each TD error."""
    figure, (left, right) = style.panels(2, height=2.9, sharey=True)
    steps = len(on_returns)
    left.bar(range(1, steps), on_returns[:-1], color=style.BLUE)
    left.bar(steps, on_returns[-1], color=style.ORANGE, label="the longest: all that is left over")
    right.bar(range(steps), on_errors, color=style.GREEN)
    left.set(ylim=(0, 1.05), xticks=[1, *range(4, steps + 1, 4)])
    right.set(xticks=range(0, steps, 4))
    mean = sum(n * float(weight) for n, weight in enumerate(on_returns, 1))
    style.label(
        left, "n, real rewards before the critic takes over", "weight", f"mean n: {mean:.1f}"
    )
    style.label(right, "k, steps ahead", title="the same estimate, as weights on TD errors")
    style.legend(left, "upper center")
    return figure


def bias_and_noise(
    lambdas: Sequence[float], results: Mapping[str, Tensor], batch: int
) -> style.Picture:
    """`results` maps a critic to rows [lambdas, 3] of bias, its standard error, and noise."""
    figure, panels = style.panels(3)
    for name, rows in results.items():
        bias, uncertainty, noise = rows.T
        total = (bias**2 + noise**2 / batch).sqrt()
        (line,) = panels[0].plot(lambdas, bias, label=name)
        edges = bias - 2 * uncertainty, bias + 2 * uncertainty
        panels[0].fill_between(lambdas, *edges, color=line.get_color(), alpha=0.25, lw=0)
        panels[1].plot(lambdas, noise)
        panels[2].plot(lambdas, total)
        best = int(total.argmin())
        panels[2].plot(lambdas[best], total[best], "o", color=line.get_color())
    names = ("bias, with 95% interval", "noise: standard deviation", f"error of a mean of {batch}")
    for axes, name in zip(panels, names, strict=True):
        style.label(axes, "λ", name)
    style.legend(panels[0])
    return figure
