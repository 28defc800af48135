"""Answers that no exercise has an entry for: right ones pass, and wrong ones get a pointer."""

import inspect
import math
from dataclasses import replace

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch.nn import functional

from rlcourse.course import Checker
from rlcourse.course.checks import CheckFailed
from rlcourse.course.checks._operations import odd_operation
from rlcourse.lessons import a3c, impala, mdp, ppo, recurrent_ppo
from rlcourse.runs import fingerprints
from tests.course.test_checks import EXERCISES, FORMULAS, cell, check

pytestmark = pytest.mark.usefixtures("patient_search")


def solution(lesson, name):
    return EXERCISES[lesson, name].solution


def penalty_of_detached_points(logits_of, points):
    points = points.detach().requires_grad_()
    (slopes,) = torch.autograd.grad(logits_of(points).sum(), points, create_graph=True)
    return slopes.square().sum(1).mean() / 2


def by_ranks(low, high):
    def interval(scores, draws, statistic):
        ordered = statistic(scores[draws]).sort().values
        return ordered[[int(0.025 * len(draws)) + low, int(0.975 * len(draws)) + high]]

    return interval


@pytest.mark.parametrize(
    ("lesson", "name", "function"),
    [
        ("dsac", "gradient_penalty", penalty_of_detached_points),
        *[
            ("your_own_task", "bootstrap_interval", by_ranks(a, b))
            for a in (-1, 0)
            for b in (-1, 0)
        ],
    ],
)
def test_another_convention_passes(lesson, name, function, capsys):
    check(lesson, name, function)
    assert "✓" in capsys.readouterr().out


def rounded(log_probs, noise, softness):
    soft = ((log_probs + noise) / softness).softmax(-1)
    return soft.round().detach() + soft - soft.detach()


def overflowing(u, p):
    return p - (2 * (math.log(2) - u - torch.log(1 + torch.exp(-2 * u)))).sum(-1)


@pytest.mark.parametrize(
    ("lesson", "name", "function", "words"),
    [
        ("discrete_sac", "straight_through", rounded, "Take the argmax"),
        ("debugging", "action_log_prob", overflowing, "overflows"),
        ("sac", "squashed_log_prob", overflowing, "overflows"),
        ("sqil", "constant_rewards", lambda shown: shown.long(), "float32"),
        ("debugging", "scheduled_rate", lambda s, p: (s * (1 - p)).clamp(min=1e-5), "1e-05"),
    ],
)
def test_a_near_miss_is_refused(lesson, name, function, words):
    with pytest.raises(CheckFailed, match=words):
        check(lesson, name, function)


@pytest.mark.parametrize(("lesson", "name"), FORMULAS)
def test_no_answer_may_be_in_double_precision(lesson, name):
    right = Checker(lesson).reference(name)
    with pytest.raises(CheckFailed, match="float64, and should"):
        check(lesson, name, lambda *given, **named: right(*given, **named).double())


TO_GO, TD = solution("reinforce", "reward_to_go"), solution("a2c", "td_errors")


def later(x):
    return torch.cat([torch.full_like(x[:1], 7.0), x[:-1]])


@pytest.mark.parametrize(
    ("lesson", "name", "function", "words"),
    [
        ("reinforce", "reward_to_go", lambda r, g: -TO_GO(r, g), "sign is flipped"),
        ("reinforce", "reward_to_go", lambda r, g: 3 * TO_GO(r, g), "3 times"),
        ("reinforce", "reward_to_go", lambda r, g: TO_GO(r, g) / len(r), "rewards along axis 0"),
        ("reinforce", "reward_to_go", lambda r, g: TO_GO(r, g) - 0.25, "too low by 0.25"),
        ("reinforce", "reward_to_go", lambda r, g: later(TO_GO(r, g)), "one row too late"),
        ("reinforce", "reward_to_go", lambda r, g: TO_GO(r, 1 - g), "1 - gamma for gamma"),
        ("reinforce", "reward_to_go", lambda r, g: TO_GO(r, 0.5), "not depend on gamma"),
        (
            "reinforce",
            "reward_to_go",
            lambda r, g: TO_GO(r, g).T,
            "axes are in the wrong order|wrong axis",
        ),
        ("reinforce", "reward_to_go", lambda r, g: TO_GO(r, g)[..., None], "length 1 is left over"),
        ("bc", "cloning_loss", lambda p: -p, "mean is missing|mean were missing"),
        (
            "a2c",
            "td_errors",
            lambda r, v, n, ended, gamma: TD(r, v, n, ended, gamma=gamma) * ~ended,
            "only where terminated is true",
        ),
        ("sac", "soft_value", lambda q, p, a: q.amax(0) - a * p, "largest where the smallest"),
        ("a2c", "actor_loss", lambda p, a: -(p * a).mean(), "No gradient may flow into advantages"),
        ("ppo", "approximate_kl", lambda r: min(r, 1), "torch.minimum"),
    ],
)
def test_a_mistake_is_pointed_to_without_any_list(lesson, name, function, words):
    unlisted = replace(EXERCISES[lesson, name], mistakes={})
    said = unlisted.judge(function, Checker(lesson).reference(name))
    assert any(option in said for option in words.split("|"))


GAE = """
def td_errors(rewards, values, next_values, terminated, *, gamma):
    {}

def gae(rewards, values, next_values, terminated, truncated, *, gamma, lam):
    found = td_errors(rewards, values, next_values, terminated, gamma=gamma)
    for t in reversed(range(len(found) - 1)):
        found[t] += gamma * lam * found[t + 1] * ~(terminated | truncated)[t]
    return found
"""


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("raise NotImplementedError", "td_errors: Not written yet"),
        ("return rewards + gamma * next_values - values", "td_errors: .*terminat"),
    ],
)
def test_a_helper_is_blamed_for_its_own_fault(body, words):
    with pytest.raises(
        CheckFailed, match=f"It calls td_errors, so finish that one first.\n{words}"
    ):
        Checker("a2c")(cell(GAE.format(body))["gae"])


def test_an_unforeseen_mistake_is_explained_if_an_argument_requires_a_gradient():
    def attempt(logits_of, points):
        (gradients,) = torch.autograd.grad(logits_of(points).sum(), points, create_graph=True)
        return gradients.abs().amax()

    assert "not right" in EXERCISES["dsac", "gradient_penalty"].judge(attempt)


def test_a_raise_that_is_left_above_an_answer_is_pointed_to():
    source = "def cloning_loss(p):\n    raise NotImplementedError\n    return -p.mean()\n"
    with pytest.raises(CheckFailed, match="replaces `raise NotImplementedError`"):
        Checker("bc")(cell(source)["cloning_loss"])


def test_a_decorated_functions_error_quotes_its_own_line():
    source = "@torch.no_grad()\ndef cloning_loss(p):\n    return p.nope\n"
    with pytest.raises(CheckFailed, match=r"in the line\s+return p.nope"):
        Checker("bc")(cell(source)["cloning_loss"])


def test_a_missing_keepdim_is_not_blamed_on_one_hot():
    def score(logits, actions):
        return functional.one_hot(actions, logits.shape[-1]) - logits.exp() / logits.exp().sum(-1)

    with pytest.raises(CheckFailed, match="keepdim=True"):
        check("reinforce", "softmax_score", score)


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell()
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    yield shell
    shell.restore_sys_module_state()


def test_calling_a_blank_exercise_gives_no_traceback(shell, capsys):
    Checker("bc")
    assert not shell.run_cell("def f():\n    raise NotImplementedError\nf()").success
    said = capsys.readouterr().out
    assert "f is not written yet" in said and len(said.splitlines()) == 2
    assert not shell.run_cell("import torch\ntorch.nn.Module()(1)").success
    assert "Traceback" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return r + gamma * (n * ~ended - v)", "`gamma * (n * ~ended - v)`: the brackets"),
        ("return r.clamp(-1, 1) + gamma * n * ~ended - v", "right without that `clamp`"),
        ("return r + 0.9 * gamma * n * ~ended - v", "`0.9` in `0.9 * gamma`: check the number"),
        ("print('hello'); return r.abs() + gamma * n * ~ended - v", "right without that `abs`"),
        ("return r + gamma * n * ~ended - v + torch.rand(())", "another result each time"),
    ],
)
def test_the_piece_of_the_learners_code_that_is_wrong_is_quoted(body, words, capsys):
    attempt = cell(f"def td_errors(r, v, n, ended, *, gamma):\n    {body}\n")["td_errors"]
    unlisted = replace(EXERCISES["a2c", "td_errors"], mistakes={})
    assert words in unlisted.judge(attempt, Checker("a2c").reference("td_errors"))
    assert capsys.readouterr().out.count("hello") < 60  # the search's own calls print nothing


@pytest.mark.parametrize(
    ("lesson", "source", "words"),
    [
        ("bc", "def cloning_loss(p):\n    return p.abs().sum() / len(p) + 0", "your `abs`"),
        (
            "sil",
            "def imitation_loss(p, r, v, w):\n    gain = (r - v.detach()).relu() * w\n"
            "    return -(gain @ p) / w.sum()",
            "right when weights is all ones",
        ),
        (
            "discrete_sac",
            "def taken_values(q, a):\n"
            "    return q.gather(2, a.view(1, -1, 1).expand(len(q), -1, 1)).squeeze()",
            "bare `squeeze",
        ),
    ],
)
def test_an_odd_step_or_argument_is_pointed_to(lesson, source, words):
    with pytest.raises(CheckFailed, match=words):
        Checker(lesson)(cell(source)[source[4:].partition("(")[0]])


def said_of_ppo(name, old, new, helpers=""):
    """About the lesson's own function with a mistake, among a learner's other functions."""
    source = inspect.getsource(getattr(ppo, name))
    assert old in source
    others = "\n".join(inspect.getsource(one) for one in (ppo.minibatches, ppo.clipped_loss))
    names = cell(f"{others}\n{helpers}\n{source.replace(old, new)}", vars(ppo))
    before = dict(names)
    with pytest.raises(CheckFailed) as failure:
        Checker("ppo")(names[name])
    assert names == before
    return str(failure.value)


def test_a_method_is_not_taken_for_the_function_of_its_name():
    old = "probability_ratios(log_prob(policy, batch.actions), batch.old_log_probs)"
    new = "probability_ratios(policy.log_prob(batch.actions), batch.old_log_probs.roll(1).cos())"
    said = said_of_ppo("ppo_loss", old, new)
    assert "`probability_ratios` gets for `old_log_probs`" in said and "`log_prob`" not in said


def test_a_helper_that_shuffles_with_numpy_gets_no_right_line_accused():
    helper = """
import numpy as np
def shuffled_groups(rows, size):
    generator = np.random.default_rng(int(torch.randint(1000, ())))
    return torch.as_tensor(generator.permutation(rows)).split(size)
"""
    said = said_of_ppo("update", "batch, clip, bonus", "batch, clip, abs(0.77 - 0.1) / 3", helper)
    assert "`ppo_loss` gets for `bonus`" in said and "`batch" not in said


def said_without_the_list(lesson, name, *edits):
    source = inspect.getsource(getattr(lesson, name))
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    unlisted = replace(EXERCISES[lesson.Config.lesson, name], mistakes={})
    return unlisted.judge(cell(source, vars(lesson))[name], getattr(lesson, name))


STEP = "result = envs.step(actions)"
SCORED_FIRST = f"policy.log_prob(actions); {STEP}"


@pytest.mark.parametrize(
    "style",
    [
        (STEP, SCORED_FIRST),
        ("agent.policy(observations)", "agent.network.actor(agent.normalizer(observations))"),
    ],
)
def test_a_harmless_order_or_extra_call_is_not_accused_beside_a_mistake(style):
    assert said_without_the_list(impala, "act", style) is None
    said = said_without_the_list(impala, "act", style, ("version)", "agent.updates)"))
    assert "`versions`" in said and "Look at `agent.updates`" in said
    assert "`step`" not in said and "agent.normalizer" not in said


def test_a_harmless_order_is_not_accused_if_no_repair_is_found():
    said = said_without_the_list(
        impala,
        "act",
        (STEP, SCORED_FIRST),
        ("rows, envs.observations, version)", "rows, observations, 128)"),
    )
    assert "Look at" not in said
    assert "order" not in said


@pytest.fixture
def no_repair_found(monkeypatch):
    monkeypatch.setattr("rlcourse.course.checks.procedure.place", lambda *_: "")


@pytest.mark.usefixtures("no_repair_found")
@pytest.mark.parametrize(
    "style",
    [
        (
            "ppo.shuffled_groups(len(first_memory), config.sequences)",
            "torch.randperm(len(first_memory)).split(config.sequences)",
        ),
        ("config.value_weight", "vars(config)['value_weight']"),
    ],
    ids=["a call written out", "a field read in another way"],
)
def test_only_what_has_no_effect_is_called_unused(style):
    assert said_without_the_list(recurrent_ppo, "update", style) is None
    said = said_without_the_list(recurrent_ppo, "update", style, ("config.policy_weight * ", ""))
    assert said.endswith("It makes no use of `config.policy_weight`.")


@pytest.mark.usefixtures("no_repair_found")
def test_a_call_that_is_only_handed_a_mistake_is_not_called_wrong():
    said = said_without_the_list(recurrent_ppo, "update", (" - bonus", " + bonus"))
    assert "`agent.optimizer.minimize` gets for `loss`" in said
    assert "The call itself may be right" in said


def test_a_factor_of_two_is_not_blamed_on_a_hyperparameter_that_is_a_half():
    said = said_without_the_list(impala, "act", ("log_prob(actions)", "log_prob(actions) * 2"))
    assert "2 times" in said and "config." not in said


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        (
            [("    adam.read()\n", ""), ("    for index", "    adam.read()\n    for index")],
            "`adam.read()` and `for index, gradient in gradients.items():`: check their order",
        ),
        (
            [("    return norm", "    adam.staleness += adam.read_at + 7\n    return norm")],
            "`adam.staleness += adam.read_at + 7`: it is right without",
        ),
    ],
)
def test_a_line_that_is_out_of_place_is_quoted(edits, words):
    assert words in said_without_the_list(a3c, "asynchronous_step", *edits)


def test_a_crash_in_a_right_helper_quotes_the_line_that_called_it():
    said = said_of_ppo("ppo_loss", "batch.advantages, clip", "batch.advantages, None")
    assert "batch.advantages, None" in said.split("\n")[1] and "in clipped_loss" in said


def test_an_index_in_place_of_the_maximum_is_named():
    source = inspect.getsource(mdp.value_iteration).replace(".amax(dim=-1)", ".argmax(-1).float()")
    unlisted = replace(EXERCISES["mdp", "value_iteration"], mistakes={})
    said = unlisted.judge(cell(source, vars(mdp))["value_iteration"], mdp.value_iteration)
    assert "index of the largest" in said


def test_a_skipped_exercise_calls_the_learners_other_answers(shell, capsys):
    start = "from rlcourse.course import Checker\ncheck, calls = Checker('ppo'), []"
    counted = inspect.getsource(ppo.clipped_loss).replace(
        "    return", "    calls.append(1)\n    return"
    )
    skip = "for name in ('ppo_loss', 'update'):\n    globals()[name] = check.reference(name)"
    train = """
import rlcourse
calls.clear()
run = rlcourse.train((Config, Agent, train), total_steps=64, num_envs=2, progress=False)
"""
    for code in (inspect.getsource(ppo), start, counted, skip, "check(update)", train):
        assert shell.run_cell(code).success
    assert "Skipped update" in capsys.readouterr().out and shell.user_ns["calls"]
    assert list(fingerprints.of_lesson(shell.user_ns["run"].origin.lesson)["code"]) == [
        "clipped_loss"
    ]


def test_a_step_that_is_written_in_another_way_is_neither_odd_nor_missing():
    def reference(x):
        return x.sqrt().median()

    def rewritten(x):
        return (x**0.5).sort().values[len(x) // 2]

    def without_the_root(x):
        return x.median()

    assert odd_operation(rewritten, reference) == ""
    assert "needs a square root" in odd_operation(without_the_root, reference)
