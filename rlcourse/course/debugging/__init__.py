"""Lesson 11: its repairs and its patients. A repair's first mistake is the planted bug itself."""

import torch
from torch import Tensor, tensor

from rlcourse.course._spec import LessonSpec
from rlcourse.course.checks.exercise import Exercise, numbers
from rlcourse.course.debugging import faults
from rlcourse.distributions import log_tanh_slope
from rlcourse.losses import value_loss

_NO, _YES = False, True
_ENDS = {"terminated": tensor([[_NO, _YES, _NO]]), "truncated": tensor([[_NO, _NO, _YES]])}


def _in_task_units(actions: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.lerp(low, high, (actions.clamp(-1, 1) + 1) / 2)


EXERCISES = {
    "scaled_rewards": Exercise(
        lambda rewards, spread: rewards / spread,
        [
            {"rewards": torch.ones(2, 2), "spread": 4.0},
            {"rewards": numbers(3, 4, seed=0), "spread": 0.05},
        ],
        {
            "The rewards are still centred, so a constant one becomes 0.": faults.scaled_rewards,
            "The rewards are no longer scaled. Keep the division.": lambda r, s: r.clone(),
            "This divides by the rewards' own standard deviation, which is 0 if they are all "
            "equal. Divide by `spread`.": lambda r, s: r / r.std(),
        },
    ),
    "squared_error": Exercise(
        lambda outputs, targets: value_loss(outputs[:, 0], targets),
        [
            {"outputs": tensor([[1.0], [3.0]]), "targets": tensor([1.0, 2.0])},
            {"outputs": numbers(6, 1, seed=0), "targets": numbers(6, seed=1)},
        ],
        {
            "[B, 1] minus [B] is still [B, B]: each value meets every target.": (
                faults.squared_error
            ),
            "outputs[0] is the first row. The column of all B values is outputs[:, 0].": (
                lambda o, t: (o[0] - t).square().mean() / 2
            ),
            "The factor 1/2 is gone.": lambda o, t: 2 * value_loss(o[:, 0], t),
        },
        differentiate=("outputs",),
    ),
    "running_returns": Exercise(
        lambda totals, rewards, restarted: torch.where(restarted, rewards, totals + rewards),
        [
            {
                "totals": tensor([5.0, 7.0]),
                "rewards": tensor([1.0, 2.0]),
                "restarted": tensor([_NO, _YES]),
            },
            {
                "totals": numbers(8, seed=0),
                "rewards": numbers(8, seed=1),
                "restarted": numbers(8, seed=2) > 0,
            },
        ],
        {
            "The total still runs on from one episode into the next.": faults.running_returns,
            "This loses the new episode's first reward. Reset first, then add.": (
                lambda t, r, new: (t + r) * ~new
            ),
            "This resets the episodes that go on.": lambda t, r, new: t * new + r,
        },
    ),
    "scheduled_rate": Exercise(
        lambda start, progress: start * (1 - progress).relu(),
        [{"start": 0.1, "progress": tensor(value)} for value in (1.5, 0.0, 0.25, 1.0, 3.0)],
        {
            "The rate still turns negative after total_steps.": faults.scheduled_rate,
            "The rate rises again after total_steps. It should stay at 0.": (
                lambda s, p: s * (1 - p).abs()
            ),
        },
        tolerance=1e-9,  # a rate is a small number, and so is any floor under it
    ),
    "what_follows": Exercise(
        lambda next_values, terminated, truncated: next_values.masked_fill(terminated, 0),
        [
            {"next_values": tensor([[1.0, 2.0, 3.0]]), **_ENDS},
            {
                "next_values": numbers(3, 4, seed=0),
                "terminated": numbers(3, 4, seed=1) > 0,
                "truncated": numbers(3, 4, seed=2) > 0,
            },
        ],
        {
            "A time limit is still taken for a termination.": faults.what_follows,
            "Now it bootstraps through a termination too.": lambda v, end, cut: v.clone(),
            "A step with both flags bootstraps. It has terminated, so ignore `truncated`.": (
                lambda v, end, cut: v * (~end | cut)
            ),
            "The flags are swapped. It is a termination that nothing follows.": (
                lambda v, end, cut: v * ~cut
            ),
        },
    ),
    "critic_targets": Exercise(
        lambda advantages, old_values, values: old_values + advantages,
        [
            {
                "advantages": tensor([1.0, -2.0]),
                "old_values": tensor([10.0, 20.0]),
                "values": tensor([10.5, 19.0]),
            },
            {
                "advantages": numbers(6, seed=0),
                "old_values": numbers(6, seed=1),
                "values": numbers(6, seed=2),
            },
        ],
        {
            "The target still moves with the critic, so the error stays the advantage.": (
                faults.critic_targets
            ),
            "An advantage is a difference. Add the value that it was measured from.": (
                lambda a, old, now: a.clone()
            ),
        },
    ),
    "in_task_units": Exercise(
        _in_task_units,
        [
            {"actions": tensor(actions), "low": tensor([0.0, -1.0]), "high": tensor([5.0, 3.0])}
            for actions in ([-1.0, 0.0], [[0.5, -0.5], [1.0, 1.0]], [2.0, -3.0])
        ],
        {
            "This still assumes that the range is symmetric about 0.": faults.in_task_units,
            "An action beyond -1 or 1 leaves the range. Keep the clamp.": (
                lambda a, low, high: low + (a + 1) / 2 * (high - low)
            ),
            "This covers twice the range. From its middle, `high` is only half a width away.": (
                lambda a, low, high: (low + high) / 2 + a.clamp(-1, 1) * (high - low)
            ),
            "The actions are clamped to `low` and `high` before they are mapped. Until then they "
            "are in the policy's range, so clamp them to -1 and 1.": (
                lambda a, low, high: torch.lerp(low, high, (a.clamp(low, high) + 1) / 2)
            ),
            "actions + 1 runs from 0 to 2. Halve it, to get a fraction of the range.": (
                lambda a, low, high: torch.lerp(low, high, a.clamp(-1, 1) + 1)
            ),
            "An action of 0 goes to `low` here. It should go to the middle of the range.": (
                lambda a, low, high: torch.clamp(low + a * (high - low) / 2, low, high)
            ),
            "The result is clamped to -1 and 1, but it is in the environment's range by then. "
            "Clamp it to `low` and `high`, or clamp the actions before you map them.": (
                lambda a, low, high: (low + (a + 1) / 2 * (high - low)).clamp(-1, 1)
            ),
            "This takes actions from 0 to 1. They run from -1 to 1.": (
                lambda a, low, high: torch.clamp(low + a * (high - low), low, high)
            ),
        },
    ),
    "action_log_prob": Exercise(
        lambda raw, raw_log_probs: raw_log_probs - log_tanh_slope(raw).sum(-1),
        [
            {"raw": tensor([[1.0]]), "raw_log_probs": tensor([-1.4])},
            {"raw": numbers(4, 2, seed=0), "raw_log_probs": numbers(4, seed=1)},
            {"raw": tensor([[50.0], [-50.0]]), "raw_log_probs": tensor([-1.0, -1.0])},
        ],
        {
            "This is still the density of u, not that of tanh(u).": faults.action_log_prob,
            "The log-derivative of tanh is added. Squashing raises a density, so subtract it.": (
                lambda u, p: p + log_tanh_slope(u).sum(-1)
            ),
            "The corrections are averaged over the action's components. Densities multiply, so "
            "sum their logs.": lambda u, p: p - log_tanh_slope(u).mean(-1),
            "With a small constant, the value is wrong for a large u. Use the softplus form.": (
                lambda u, p: p - (1 - u.tanh().square() + 1e-6).log().sum(-1)
            ),
            "1 - tanh(u)^2 rounds to 0 for a large u. Use lesson 04's stable form.": (
                lambda u, p: p - (1 - u.tanh().square()).log().sum(-1)
            ),
        },
        differentiate=("raw", "raw_log_probs"),
    ),
    "policy_entropy": Exercise(
        lambda log_probs: -log_probs.mean(),
        [{"log_probs": tensor([-1.0, -2.0])}, {"log_probs": numbers(7, seed=0) + 1}],
        {
            "Likely actions still count twice: once by being drawn, and once by their weight.": (
                faults.policy_entropy
            ),
            "This is the formula for a list of all the actions. These were sampled, which has "
            "weighted them already, so take a plain mean.": lambda p: -(p.exp() * p).sum(),
            "The sign is flipped.": lambda p: p.mean(),
            "This is the sum. Take the mean.": lambda p: -p.sum(),
        },
    ),
}

SPEC = LessonSpec(
    title="Debugging",
    notebook="11_debugging.ipynb",
    prerequisites=("sac",),
    minutes=90,
    writes="Fixes for nine planted bugs",
    learns="Probe environments with known answers",
    exercises=EXERCISES,
)
