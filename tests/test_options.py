"""Every setting does something, and does what its help says."""

import copy
from dataclasses import dataclass
from functools import cache

import pytest
import torch

import rlcourse
from rlcourse.buffers import collect
from rlcourse.envs import Envs
from rlcourse.lessons import a2c, discrete_sac, ppo, sac, sqil
from rlcourse.returns import gae
from rlcourse.runs.catalog import find_lesson
from tests.tasks import PLAYERS, SMALL, Counter, small, task_for, weights

BASE = {
    "q_learning": {"initial_value": 1.0},
    "dqn": {
        "priority_exponent": 0.6,
        "learning_rate": 0.05,
        "reward_scale": 2.0,
        "final_epsilon": 0.5,
    },
    "td3": {"learning_rate": 0.02, "noise_limit": 0.2},
    "a2c": {"rollout_steps": 8, "normalize_rewards": False, "target_critic": True},
    "ppo": {"rollout_steps": 16, "minibatch_size": 16, "clip": 0.01},
    "recurrent_ppo": {"clip": 0.01},
    "rnd": {"minibatch_size": 16, "clip": 0.01, "bonus_floor": 0.5},
    "iql": {"demo_episodes": 2, "expectile": 0.99, "weight_cap": 2.5},
    "pets": {"hold": 1, "horizon": 3},
    "sil": {"rollout_steps": 8},
    "sac": {"priority_exponent": 0.6, "learning_rate": 0.02},
    "discrete_sac": {"priority_exponent": 0.6, "gumbel": True, "learning_rate": 0.05},
    "bc": {"demo_episodes": 2},
    "sqil": {"demo_episodes": 2, "cloning_steps": 3, "margin": 0.2, "priority_exponent": 0.6},
    "dsac": {"demo_episodes": 2},
    "impala": {"lag": 2, "learning_rate": 0.02},
}
# These show in other ways, which the tests of values, imitation, IMPALA, workers and Ray look at.
ELSEWHERE = {
    "q_learning": {"hidden_size", "hidden_layers", "activation", "normalize_observations"},
    "dqn": {"value_limit", "clip_rewards"},
    "bc": {"num_envs", "watch_steps"},
    "iql": {"num_envs"},
    "sqil": {"absorbing"},
    "a3c": {"backend", "queue_size", "base"},
    "impala": {"backend", "queue_size", "ray_address", "clip_rewards", "bound_weight"},
}
OTHER = {
    "estimator": "to_go",
    "max_episode_steps": 10,
    "target_kl": 1e-7,
    "value_clip": 1e-3,
    "entropy_floor": 1.0,
    "max_grad_norm": 0.01,
    "base": "ppo",
    "target_entropy": 0.6,
    "buffer_size": 50,
    "decay_every": 200,
    "correction": "one_step",
    "reward_scale": 0.5,
    "expectile": 0.6,
}


def started(lesson, env=None, code=None, **settings):
    config = find_lesson(code or lesson).Config(**small(lesson) | BASE.get(lesson, {}) | settings)
    idle = config.idle_settings()
    settings = {name: value for name, value in vars(config).items() if name not in idle}
    return rlcourse.start(code or lesson, env or task_for(lesson), **settings)


def trained(lesson, env=None, **settings):
    return rlcourse.resume(started(lesson, env, **settings), progress=False)


def behaviour(run):
    """What the policy does once it is trained. Other tensors count only through this."""
    rlcourse.resume(run, progress=False)
    torch.manual_seed(0)
    envs = Envs(run.env, 16)
    policy = run.agent.policy(envs.observations)
    return getattr(policy, "q_values", policy.log_prob(envs.random_actions()))


@cache
def usual_behaviour(lesson, code):
    return behaviour(started(lesson, code=code))


def has_an_effect(lesson, name, value, code=None):
    """New weights change every later random draw, used or not. So they must themselves matter."""
    changes = [{}, {name: value}]
    runs = [started(lesson, code=code, **change) for change in changes]
    smaller, larger = sorted((0, 1), key=lambda index: len(weights(runs[index].agent)))
    known = {key: weight.shape for key, weight in runs[smaller].agent.named_parameters()}
    shaken, anything_new = started(lesson, code=code, **changes[larger]), False
    for key, weight in shaken.agent.named_parameters():
        new = torch.ones_like(weight)
        if key in known:
            new[tuple(map(slice, known[key]))] = 0
        weight.data += 0.1 * new
        anything_new |= bool(new.any())
    found = [usual_behaviour(lesson, code), behaviour(runs[1])]
    return not found[0].equal(found[1]) and not (
        anything_new and behaviour(shaken).equal(found[larger])
    )


def own_settings(lesson):
    """Leaves out what a lesson only hands on to an earlier lesson's code, where it is tested."""
    handed_on = {
        "sil": [a2c.Config, ppo.Config],
        "sqil": [sac.Config, discrete_sac.Config],
        "dsac": [sqil.Config],
        "a3c": [a2c.Config, sac.Config],
    }
    skipped = {name for config in handed_on.get(lesson, []) for name in config.settings()}
    if lesson == "sqil":  # its loop is its own
        skipped -= sac.ReplayConfig.settings().keys()
    skipped |= (
        ELSEWHERE.get(lesson, set())
        | {"device", "mask_actions"}
        | set(find_lesson(lesson).Config.unread)
    )
    skipped |= {"eval_every", "eval_episodes", "eval_greedy"}  # which must change nothing
    return [name for name in find_lesson(lesson).Config.settings() if name not in skipped]


@pytest.mark.parametrize(
    ("lesson", "name"), [(x, name) for x in PLAYERS for name in own_settings(x)]
)
def test_every_setting_changes_what_is_learned(lesson, name):
    value = getattr(started(lesson).config, name)
    if name == "activation":
        other = "relu" if value == "tanh" else "tanh"
    elif name in OTHER:
        other = OTHER[name]
    else:
        other = (
            not value if isinstance(value, bool) else value * (2 if isinstance(value, int) else 0.5)
        )
    assert has_an_effect(lesson, name, other)


@pytest.mark.parametrize(("size", "other"), [(0, 3), (2, 4)], ids=["adds", "resizes"])
def test_a_setting_that_only_shapes_an_unused_tensor_is_found_out(size, other):
    @dataclass(frozen=True, kw_only=True)
    class Config(a2c.Config):
        spare: int = size

    class Agent(a2c.Agent):
        def __init__(self, observation_space, action_space, config):
            super().__init__(observation_space, action_space, config)
            self.spare = torch.nn.Linear(config.spare, 1) if config.spare else None

    assert not has_an_effect("a2c", "spare", other, (Config, Agent, a2c.train))


def fresh(lesson, env="CartPole-v1", steps=8, copies=4, **settings):
    """An agent that has learned a little, with a new rollout and its config."""
    run = trained(lesson, env, **settings)
    torch.manual_seed(0)
    return run.agent, collect(run.agent, Envs(env, copies), steps), run.config


@pytest.mark.parametrize("lesson", ["a2c", "ppo"])
def test_schedules_stay_at_their_floor_past_the_end(lesson):
    floors = {"learning_rate": 1e-3, "learning_rate_floor": 0.1}
    run = trained(lesson, **floors, **({"clip": 0.2, "clip_floor": 0.5} if lesson == "ppo" else {}))
    metrics = rlcourse.resume(run, until=1800, progress=False).history.metrics
    late = metrics["step"] >= 600
    assert late.sum() > 10
    assert metrics["learning_rate"][late] == pytest.approx(1e-4)
    assert metrics["learning_rate"][0] > 8e-4
    assert lesson == "a2c" or metrics["clip"][late] == pytest.approx(0.1)


@pytest.mark.parametrize("lesson", ["a2c", "ppo"])
@pytest.mark.parametrize(("terminated", "value"), [(True, 1), (False, 2)])
def test_the_critic_learns_through_a_time_limit_only(lesson, terminated, value):
    """Reward 1, gamma 0.5 and one step per episode, in a state that follows itself."""

    class Still(Counter):
        def step(self, action):
            return self.count, 1.0, terminated, not terminated, {}

    settings = {"gamma": 0.5, "normalize_rewards": False, "learning_rate": 0.02}
    agent = trained(lesson, Still, total_steps=6000, **settings).agent
    found = agent.network.value(agent.normalizer(torch.zeros(1, 1)))
    assert found.item() == pytest.approx(value, abs=0.2)


@pytest.mark.parametrize("lesson", ["a2c", "ppo"])
def test_entropy_is_rewarded(lesson):
    metrics = trained(lesson, "Pendulum-v1", policy_weight=0).history.metrics
    assert (metrics["entropy"][1:] > metrics["entropy"][:-1]).all()


def test_the_actor_moves_only_every_kth_update():
    agent, rollout, config = fresh("a2c", actor_every=3)
    agent.updates, moved = 0, []
    for _ in range(6):
        actor, critic = weights(agent.network.actor), weights(agent.network.value_head)
        a2c.update(agent, rollout, config)
        moved.append(not torch.equal(actor, weights(agent.network.actor)))
        assert not torch.equal(critic, weights(agent.network.value_head))
    assert moved == [False, False, True] * 2


def test_the_target_critic_supplies_the_bootstrap_and_follows_slowly():
    agent, rollout, config = fresh("a2c", lam=0.0, tau=0.25)
    with torch.no_grad():
        agent.target.value_head.weight.zero_()
        agent.target.value_head.bias.fill_(50)
    targets = a2c.value_targets(agent, rollout, torch.randn(8, 4), config)
    torch.testing.assert_close(targets, 1 + config.gamma * 50 * ~rollout.terminated)
    before = weights(agent.target)
    a2c.update(agent, rollout, config)
    torch.testing.assert_close(weights(agent.target), before.lerp(weights(agent.network), 0.25))


@pytest.mark.parametrize("shared", [False, True])
def test_the_critics_loss_reaches_the_actors_trunk_only_if_shared(shared):
    silent = {"policy_weight": 0, "entropy_weight": 0, "shared_network": shared}
    short, long = (trained("a2c", total_steps=steps, **silent).agent for steps in (1, 600))
    moved = not torch.equal(weights(short.network.actor), weights(long.network.actor))
    assert moved == shared


def spy_on_minibatches(monkeypatch):
    calls, original = [], ppo.minibatch_loss

    def spy(agent, batch, config, progress):
        loss, report = original(agent, batch, config, progress)
        calls.append((batch, report))
        return loss, report

    monkeypatch.setattr(ppo, "minibatch_loss", spy)
    return calls


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_old_log_probs_are_those_of_the_policy_that_acted(env, monkeypatch):
    """So the first ratio of every update is 1, although the normaliser moves between updates."""
    run = rlcourse.start("ppo", env, **SMALL, rollout_steps=16, epochs=2, minibatch_size=0)
    calls = spy_on_minibatches(monkeypatch)
    for _ in range(4):
        acting = copy.deepcopy(run.agent)
        calls.clear()
        next(iter(run))
        batch, report = calls[0]
        assert report["approximate_kl"] < 1e-6
        assert report["clip_fraction"] == 0
        if acting.step:
            raw = batch.inputs * acting.normalizer.variance.sqrt() + acting.normalizer.mean
            expected = acting.policy(raw.float()).log_prob(batch.actions)
            torch.testing.assert_close(batch.old_log_probs, expected, atol=1e-4, rtol=0)


def test_nine_rows_in_fours_each_once_per_epoch_with_fixed_unnormalised_targets(monkeypatch):
    agent, rollout, config = fresh("ppo", "Pendulum-v1", 9, 1, minibatch_size=4, epochs=3)
    seen = (rollout.observations, rollout.next_observations)
    values, next_values = (agent.network.value(agent.normalizer(x)).detach() for x in seen)
    rewards, ends = agent.reward_scaler(rollout.rewards), (rollout.terminated, rollout.truncated)
    targets = values + gae(rewards, values, next_values, *ends, gamma=config.gamma, lam=config.lam)
    calls = spy_on_minibatches(monkeypatch)
    ppo.update(agent, rollout, config)
    assert [len(batch.targets) for batch, _ in calls] == [4, 4, 1] * 3
    for epoch in torch.cat([batch.targets for batch, _ in calls]).view(3, 9):
        torch.testing.assert_close(epoch.sort().values, targets.flatten().sort().values)
    assert weights(agent).isfinite().all()


@pytest.mark.parametrize("lesson", ["a2c", "ppo"])
def test_constant_advantages_and_a_single_row_stay_finite(lesson):
    for copies in (1, 3):
        run = trained(
            lesson,
            lambda: Counter(True, length=1),
            total_steps=30,
            num_envs=copies,
            rollout_steps=1,
        )
        assert weights(run.agent).isfinite().all()


def test_the_kl_limit_ends_an_update_early():
    agent, rollout, config = fresh("ppo", epochs=20, minibatch_size=0, learning_rate_floor=1)
    free = ppo.update(copy.deepcopy(agent), rollout, config)
    stopped = ppo.update(agent, rollout, config.changed(target_kl=1e-6))
    assert 1 <= stopped["gradient_steps"] < free["gradient_steps"] == 20


def test_value_clipping_equals_the_larger_of_the_two_squared_errors():
    torch.manual_seed(0)
    values, old, targets = torch.randn(3, 200)
    values.requires_grad_()
    clipped = old + (values - old).clamp(-0.3, 0.3)
    literal = 0.5 * torch.maximum((values - targets) ** 2, (clipped - targets) ** 2).mean()
    found = ppo.critic_loss(values, ppo.Samples(None, None, None, old, None, targets), 0.3)
    torch.testing.assert_close(found, literal)
    torch.testing.assert_close(*(torch.autograd.grad(x, values)[0] for x in (found, literal)))


def test_ppo_with_one_full_batch_step_is_a2c():
    one, rollout, config = fresh("a2c", target_critic=False, learning_rate_floor=1)
    two, before = copy.deepcopy(one), weights(one)
    a2c.update(one, rollout, config)
    shared = {name: getattr(config, name) for name in a2c.ActorCriticConfig.settings()}
    ppo.update(two, rollout, ppo.Config(epochs=1, minibatch_size=0, **shared))
    assert (weights(one) - before).abs().max() > 1e-4
    torch.testing.assert_close(weights(one), weights(two), atol=1e-6, rtol=0)
