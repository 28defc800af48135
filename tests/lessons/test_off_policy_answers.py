"""The checks of DQN and SAC pass right answers in other styles, and name the likely slips."""

import inspect
import re

import pytest

import rlcourse
from rlcourse.course import Checker
from rlcourse.course.checks import CheckFailed
from rlcourse.lessons import dqn, sac
from tests.course.test_checks import cell
from tests.tasks import small, weights

pytestmark = pytest.mark.usefixtures("patient_search")
SECOND_SITTING = ("double_values", "n_step_return", "dueling_q", "project", "c51_loss")

DRAW = """
def sampled_values(actor, critics, inputs, alpha):
    gaussian = actor(inputs).unsquashed
    u = torch.distributions.Normal(gaussian.mean, gaussian.log_std.exp()).rsample()
    entropies = -squashed_log_prob(u, gaussian.log_prob(u))
    return critics(inputs, u.tanh()).min(0).values + alpha * entropies, entropies
"""
SOFT_TARGETS = """
@torch.no_grad()
def q_targets(agent, batch, alpha, config):
    seen = agent.normalizer(batch.next_observations)
    ahead = agent.target_values(seen, alpha)
    ahead[batch.terminated] = 0
    return config.gamma * ahead + batch.rewards * reward_factor(agent, config)
"""
BY_THE_CRITICS = "agent.soft_values(agent.target, seen, alpha)[0]"
Q_LOSS = """
def q_loss(agent, batch, alpha, config):
    q = agent.critics(agent.normalizer(batch.observations), batch.actions)
    y = q_targets(agent, batch, alpha, config)
    return critic_loss(q, y, batch.weights), q, q.detach() - y
"""
POLYAK = "    polyak(agent.target, agent.value or agent.critics, config.tau)\n"
SOFT_PRIORITIES = "    agent.replay.set_priorities(batch.rows, errors.abs().mean(0))\n"
IN_ONE_PIECE = f"""
def update(agent, batch, config):
    alpha, rate = alpha_and_rate(agent, config)
    seen = agent.normalizer(batch.observations)
    loss, q, errors = q_loss(agent, batch, alpha, config)
    loss = loss + v_loss(agent, batch, alpha) if config.value_network else loss
    agent.critic_optimizer.minimize(loss, rate)
    values, entropies = sampled_values(agent.actor, agent.critics, seen, alpha)
    heat = temperature_loss(agent.log_alpha, entropies, agent.target_entropy(config))
    agent.actor_optimizer.minimize(heat * config.learn_alpha - values.mean(), rate)
{POLYAK}{SOFT_PRIORITIES}
    report = dict(q_value=q.mean().item(), critic_loss=loss.item(), alpha=float(alpha))
    return report | dict(entropy=entropies.mean().item(), learning_rate=rate)
"""
CRITICS_STEP = inspect.getsource(sac.update_critics)
ACTOR_STEP = """
def update_actor(agent, observations, alpha, rate, config):
    loss, entropies = actor_loss(agent, observations, alpha, config)
    agent.actor_optimizer.param_groups[0]["lr"] = rate
    agent.actor_optimizer.zero_grad()
    loss.backward()
    agent.actor_optimizer.step()
    return dict(entropy=entropies.mean())
"""
TD_TARGETS = """
@torch.no_grad()
def td_targets(agent, batch, config):
    next_q = agent.q_values(agent.target, batch.next_observations)
    if config.double:
        next_q = double_values(agent.q_values(agent.network, batch.next_observations), next_q)
        next_q = next_q[:, None]
    ahead = config.gamma**batch.steps * next_q.max(1).values
    return torch.where(batch.terminated, batch.rewards, batch.rewards + ahead)
"""
DQN_LOSS = """
def dqn_loss(agent, batch, config):
    every_q = agent.q_values(agent.network, batch.observations)
    taken_q = (every_q * nn.functional.one_hot(batch.actions, every_q.shape[1])).sum(1)
    errors = taken_q - td_targets(agent, batch, config)
    losses = 0.5 * errors * errors
    if config.huber:
        losses = nn.functional.smooth_l1_loss(errors, 0 * errors, reduction="none")
    return (batch.weights * losses).mean(), taken_q, errors
"""
MIXED = """
def polyak_step(target, network, tau):
    for old, new in zip(target.parameters(), network.parameters()):
        old.data.copy_((1 - tau) * old.data + tau * new.data)
"""
DQN_UPDATE = inspect.getsource(dqn.update)
DUE = "agent.updates % config.target_every == 0"


def check(module, source):
    """As in a learner's notebook, which has not reached DQN's second sitting."""
    names = {name: one for name, one in vars(module).items() if name not in SECOND_SITTING}
    notebook = cell(source, names)
    try:
        Checker(module.Config.lesson)(notebook[re.search(r"def (\w+)", source)[1]])
    finally:
        assert not notebook.keys() & SECOND_SITTING


def named(value):
    """A test's id: the exercise, and not its whole text."""
    found = re.search(r"def (\w+)", text := getattr(value, "__name__", value))
    return found[1] if found else text[-20:]


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


@pytest.mark.parametrize(
    ("module", "source"),
    [
        *((sac, one) for one in (DRAW, SOFT_TARGETS, Q_LOSS, ACTOR_STEP, IN_ONE_PIECE)),
        *((dqn, one) for one in (MIXED, TD_TARGETS, DQN_LOSS)),
        (dqn, DQN_UPDATE.replace(DUE, "not agent.updates % config.target_every")),
    ],
    ids=named,
)
def test_another_style_passes(module, source, capsys):
    check(module, source)
    assert capsys.readouterr().out.startswith("✓")


@pytest.mark.parametrize(
    ("module", "source", "old", "new", "words"),
    [
        (sac, SOFT_TARGETS, "agent.target_values(seen, alpha)", BY_THE_CRITICS, "network for V"),
        (sac, Q_LOSS, "batch.weights", "torch.ones(12)", "row weights are ignored"),
        (sac, CRITICS_STEP, "agent.value or ", "", "With value_network"),
        (sac, IN_ONE_PIECE, " * config.learn_alpha", "", "even if config.learn_alpha"),
        (sac, IN_ONE_PIECE, SOFT_PRIORITIES, "", "keep their old priorities"),
        (dqn, TD_TARGETS, "**batch.steps", "", "discounts once"),
        (dqn, TD_TARGETS, "if config.double", "if False", "ignores config.double"),
        (dqn, DQN_LOSS, "if config.huber", "if False", "ignores config.huber"),
        (dqn, DQN_LOSS, "batch.weights * ", "", "ignores batch.weights"),
        (dqn, DQN_UPDATE, DUE, "True", "see target_every"),
        (dqn, DQN_UPDATE, "config.atoms > 1", "False", "asks for C51"),
        (dqn, DQN_UPDATE, "agent.replay.set_priorities", "", "no new priorities"),
    ],
    ids=named,
)
def test_an_ignored_option_is_named(module, source, old, new, words):
    with pytest.raises(CheckFailed, match=words):
        check(module, changed(source, old, new))


@pytest.mark.parametrize(
    ("module", "source", "old", "new", "words"),
    [
        (sac, IN_ONE_PIECE, "critic_optimizer", "actor_optimizer", "the right optimiser"),
        (sac, Q_LOSS, "agent.critics(", "agent.target(", "no use of `agent.critics`"),
        (dqn, TD_TARGETS, "@torch.no_grad()", "", "Keep @torch.no_grad"),
        (dqn, TD_TARGETS, "agent.q_values(agent.target, ", "agent.target(", "call directly"),
        (dqn, MIXED, "copy_", "add_", "should replace it"),
        (dqn, DQN_LOSS, ".sum(1)", ".sum(1, keepdim=True)", r"make \[B, B\]"),
        (dqn, DQN_UPDATE, "agent.target, agent.network", "agent.network, agent.target", "follow"),
    ],
    ids=named,
)
def test_a_likely_slip_is_named(module, source, old, new, words):
    with pytest.raises(CheckFailed, match=words):
        check(module, changed(source, old, new))


MOVED_UP = CRITICS_STEP.replace(POLYAK, "").replace("    loss, q_", f"{POLYAK}    loss, q_")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            Q_LOSS.replace("batch.weights", "torch.linspace(1, 2, 12)"),
            "`critic_loss` gets for `weights`",
        ),
        (MOVED_UP, "`polyak.*` and `agent.critic_optimizer.minimize.*`: check their order"),
        (
            Q_LOSS.replace(
                "batch.weights", "torch.where(batch.terminated)[0].float()[:1].expand(12)"
            ),
            "no use of `batch.weights`",
        ),
    ],
    ids=["argument", "order", "ingredient"],
)
def test_a_slip_that_no_small_change_mends_is_named(source, words):
    with pytest.raises(CheckFailed, match=words):
        check(sac, source)


def test_dqns_first_sitting_trains_without_the_second(monkeypatch):
    for name in SECOND_SITTING:
        monkeypatch.delattr(dqn, name)
    run = rlcourse.start("dqn", double=False, n_steps=1, **small("dqn"))
    before = weights(run.agent.network)
    assert not weights(rlcourse.resume(run, progress=False).agent.network).equal(before)
