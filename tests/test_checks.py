import inspect
import math

import pytest
import torch
from IPython.core.error import StdinNotImplementedError
from torch.nn import functional

import rlcourse
from rlcourse.checks import CheckFailed
from rlcourse.course import NOTEBOOKS, SPECS, Checker

EXERCISES = {
    (lesson, name): exercise
    for lesson in NOTEBOOKS
    for name, exercise in SPECS[lesson].exercises.items()
}


def check(lesson, name, function):
    def attempt(*arguments, **keywords):
        return function(*arguments, **keywords)

    attempt.__name__ = name
    Checker(lesson)(attempt)


@pytest.mark.parametrize(("lesson", "name"), EXERCISES)
def test_the_lessons_solution_is_right_but_gets_no_tick(lesson, name, capsys):
    solution = Checker(lesson).reference(name)
    Checker(lesson)(solution)
    said = capsys.readouterr().out
    assert said.startswith(f"Skipped {name}") and "uses the course's version" in said
    assert "✓" not in said
    assert list(EXERCISES[lesson, name].cases[0]) == list(inspect.signature(solution).parameters)


@pytest.mark.parametrize(
    ("lesson", "name", "diagnosis"),
    [(*key, diagnosis) for key, exercise in EXERCISES.items() for diagnosis in exercise.mistakes],
)
def test_each_known_mistake_is_refused_by_its_own_name(lesson, name, diagnosis):
    with pytest.raises(CheckFailed) as failure:
        check(lesson, name, EXERCISES[lesson, name].mistakes[diagnosis])
    assert str(failure.value).startswith(f"{name}: {diagnosis}")


def looped_gae(r, v, nv, terminated, truncated, *, gamma, lam):
    result = torch.zeros(r.shape)
    for n in range(r.shape[1]):
        for t in range(len(r)):
            for k in range(t, len(r)):
                target = r[k, n] + (0 if terminated[k, n] else gamma * nv[k, n])
                result[t, n] += (gamma * lam) ** (k - t) * (target - v[k, n])
                if terminated[k, n] or truncated[k, n]:
                    break
    return result


@pytest.mark.parametrize(
    ("lesson", "name", "function"),
    [
        ("reinforce", "softmax_score", lambda z, a: torch.eye(z.shape[-1])[a] - z.softmax(-1)),
        ("reinforce", "reinforce_loss", lambda p, w, m: -(p[m] @ w[m].detach()) / p.shape[1]),
        ("a2c", "gae", looped_gae),
        (
            "a2c",
            "critic_loss",
            lambda v, y, huber: functional.huber_loss(
                v, y.detach(), delta=1 if huber else math.inf
            ),
        ),
        (
            "ppo",
            "clipped_loss",
            lambda r, a, c: (
                -(a * torch.where(a > 0, r.clamp(max=1 + c), r.clamp(min=1 - c))).mean()
            ),
        ),
        (
            "ppo",
            "clipped_loss",
            lambda r, a, c: torch.max(-a * r, -a * torch.clip(r, 1 - c, 1 + c)).mean(),
        ),
        (
            "ppo",
            "gaussian_log_prob",
            lambda a, m, s: torch.distributions.Normal(m, s.exp()).log_prob(a).sum(-1),
        ),
    ],
)
def test_other_correct_formulations_pass(lesson, name, function, capsys):
    check(lesson, name, function)
    assert "✓" in capsys.readouterr().out


def unwritten(*_):
    raise NotImplementedError


def asks_for_input(*_):
    raise StdinNotImplementedError("nobody is there")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (unwritten, r'(?s)Not written yet.*check.reference\("clipped_loss"\)'),
        (asks_for_input, "raised StdinNotImplementedError"),
        (lambda r, a, c: None, "return missing"),
        (lambda r, a, c: r.mean().item(), "not a tensor"),
        (lambda r, a, c: r * a, r"shape \[\], not \[6\]"),
        (lambda r, a, c: r.nope, "raised AttributeError"),
        (lambda r, a, c: a.mul_(2).mean(), "changes its argument advantages"),
        (lambda r, a, c: r.sum() * torch.nan, r"(?s)values are not right.*ratios = \[0.5"),
        (
            lambda r, a, c: Checker("ppo").reference("clipped_loss")(r, a, c).detach(),
            "no gradient flows",
        ),
        (
            lambda r, a, c: Checker("ppo").reference("clipped_loss")(r + (r - r.detach()), a, c),
            "gradient with respect to ratios",
        ),
    ],
)
def test_an_unforeseen_mistake_gets_useful_words(function, message):
    with pytest.raises(CheckFailed, match=message):
        check("ppo", "clipped_loss", function)


def test_an_agent_that_has_not_learned_fails():
    with pytest.raises(CheckFailed, match="short of 200"):
        Checker("ppo").learned(rlcourse.start("ppo", "CartPole-v1"), at_least=200)


def test_bad_luck_is_told_from_a_bug_by_other_seeds(capsys):
    unlucky = rlcourse.start("ppo", "CartPole-v1")  # as if its seed had learned nothing
    Checker("ppo").learned(unlucky, at_least=0, usually=400)
    assert "bad luck" in capsys.readouterr().out.splitlines()[-1]
    broken = rlcourse.train("ppo", "CartPole-v1", policy_weight=0, total_steps=2000, progress=False)
    with pytest.raises(CheckFailed, match="None of 4 seeds reaches 400"):
        Checker("ppo").learned(broken, at_least=0, usually=400)


def test_a_known_mistake_is_named_even_if_a_detach_is_missing_too():
    with pytest.raises(CheckFailed, match="old over new"):
        check("ppo", "probability_ratios", lambda new, old: (old - new).exp())


def test_a_failed_broadcast_gets_the_exercises_hint():
    with pytest.raises(CheckFailed, match="keepdim=True"):
        check("reinforce", "leave_one_out_mean", lambda g: (g.sum(1) - g) / (g.shape[1] - 1))


def test_the_gradient_shown_is_the_true_one():
    with pytest.raises(CheckFailed, match=r"should be\s+\[-0.3, -0.3, -0.3, -0.3\]"):
        check("sac", "soft_value", lambda q, p, a: q.amin(0) - a * (2 * p - p.detach()))


@pytest.mark.parametrize(
    ("name", "function", "cause"),
    [
        ("constant_rewards", lambda shown: shown, "should return floats"),
        ("actor_rows", lambda shown, loop, both: (~loop & (~shown | both)).long(), "torch.bool"),
    ],
)
def test_flags_and_numbers_are_not_taken_for_each_other(name, function, cause):
    with pytest.raises(CheckFailed, match=cause):
        check("sqil", name, function)
