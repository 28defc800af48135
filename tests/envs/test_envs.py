import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rlcourse import UsageError
from rlcourse.buffers import collect
from rlcourse.distributions import Gaussian
from rlcourse.envs import Envs
from rlcourse.envs.batched import batched_env
from rlcourse.lessons import ppo
from tests.tasks import Counter, Sabotaged

CLASSIC = ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0"]


def agent_for(envs):
    return ppo.Agent(envs.observation_space, envs.action_space, ppo.Config())


@pytest.mark.parametrize("name", CLASSIC)
def test_a_batched_task_equals_gymnasiums_step_for_step(name):
    """The states are copied across before each step, as the tasks are chaotic."""
    envs = [gymnasium.make(name) for _ in range(6)]
    twin, random, endings = batched_env(name, 6, 0), np.random.default_rng(0), set()
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
        env.action_space.seed(seed)
    for step in range(600):
        if step % 50 == 49:  # visit fast and far-off states too, where limits and wrapping act
            for env in envs[:2]:
                env.unwrapped.state = random.uniform(-9, 9, len(twin.state))
        twin.state = np.array([env.unwrapped.state for env in envs], float).T
        actions = np.array([env.action_space.sample() for env in envs])
        ours = twin.step(actions, None)
        for row, env in enumerate(envs):
            observation, reward, terminated, truncated, _ = env.step(actions[row])
            np.testing.assert_allclose(ours[0][row], observation, rtol=1e-5, atol=1e-5)
            assert ours[1][row] == pytest.approx(reward, abs=1e-5)
            assert (ours[2][row], ours[3][row]) == (terminated, truncated)
            if terminated or truncated:
                endings.add("terminated" if terminated else "truncated")
                env.reset()
                twin.reset(np.array([row]))
    assert (
        endings
        == {
            "CartPole-v1": {"terminated"},
            "Pendulum-v1": {"truncated"},
            "Acrobot-v1": {"terminated", "truncated"},
            "MountainCar-v0": {"terminated", "truncated"},
        }[name]
    )


@pytest.mark.parametrize("name", CLASSIC)
def test_a_batched_task_starts_where_gymnasiums_does(name):
    ours = batched_env(name, 1, 5).reset(np.array([0]))[0]
    np.testing.assert_allclose(ours, gymnasium.make(name).reset(seed=5)[0], atol=1e-6)


@pytest.mark.parametrize("name", ["KeyDoor-v0", "KeyDoorLottery-v0"])
def test_the_batched_maze_equals_the_plain_one_step_for_step(name):
    twin, plain = (Envs(name, 128, batched=batched) for batched in (True, False))
    assert batched_env(name, 1, 0)
    torch.manual_seed(0)
    paid = []
    for _ in range(400):
        assert twin.observations.equal(plain.observations)
        actions = torch.multinomial(torch.tensor([1.0, 1.3, 1.0, 0.7]), 128, replacement=True)
        ours, theirs = twin.step(actions), plain.step(actions)
        for one, other in zip(ours, theirs, strict=True):
            gambled = (one == 3) | (one == -2)  # each draws its own luck
            assert torch.where(gambled, (other == 3) | (other == -2), one == other).all()
        paid += ours.rewards[ours.rewards != 0].tolist()
    assert set(paid) == ({1, 3, -2} if "Lottery" in name else {1})
    assert "Lottery" not in name or paid.count(-2) / paid.count(3) == pytest.approx(3, rel=0.3)


def test_a_task_registered_anew_is_not_replaced_by_its_twin(monkeypatch):
    monkeypatch.setattr(gymnasium.spec("Pendulum-v1"), "kwargs", {"g": 2.0})
    assert batched_env("Pendulum-v1", 2, 0) is None


@pytest.mark.parametrize("make", [Counter, lambda: gymnasium.wrappers.Autoreset(Counter())])
def test_no_row_crosses_a_reset(make):
    envs = Envs(make)
    rollout = collect(agent_for(envs), envs, 6)
    assert rollout.observations.flatten().tolist() == [0, 1] * 3
    assert rollout.next_observations.flatten().tolist() == [1, 2] * 3
    assert rollout.truncated.flatten().tolist() == [False, True] * 3
    assert not rollout.terminated.any()
    assert envs.take_episodes() == [(2, 2)] * 3


def test_termination_wins_when_both_flags_are_set():
    step = Envs(lambda: Counter(True, True, length=1)).step(torch.zeros(1, dtype=torch.long))
    assert (step.terminated.item(), step.truncated.item()) == (True, False)


def test_the_task_gets_the_clipped_action_and_the_rollout_the_drawn_one(monkeypatch):
    env = Counter()
    env.action_space = spaces.Box(-1, 1, (1,))
    envs = Envs(lambda: env)
    agent = agent_for(envs)
    monkeypatch.setattr(Gaussian, "sample", lambda self: self.mean + 3)
    samples = ppo.prepare(agent, collect(agent, envs, 1), ppo.Config())
    assert (env.action.item(), samples.actions.item()) == (1, 3)
    assert samples.old_log_probs.item() == pytest.approx(-5.419, abs=1e-3)


@pytest.mark.parametrize("batched", [True, False])
def test_copies_of_neighbouring_seeds_share_no_start(batched):
    starts = torch.cat([Envs("CartPole-v1", 8, s, batched=batched).observations for s in (0, 1)])
    assert len(starts.unique(dim=0)) == 16


@pytest.mark.parametrize("batched", [True, False])
def test_with_once_a_finished_copy_waits_and_earns_nothing(batched):
    envs = Envs("CartPole-v1", 8, batched=batched, once=True)
    torch.manual_seed(0)
    rewards = sum(envs.step(torch.randint(2, (8,))).rewards for _ in range(300))
    assert not envs.running.any()
    assert sorted(envs.take_episodes()) == [(total, total) for total in sorted(rewards.tolist())]


def test_staggered_copies_end_at_different_steps_and_log_only_whole_episodes():
    envs = Envs("Pendulum-v1", 4, stagger=True)
    rollout = collect(agent_for(envs), envs, 400)
    ends = [(column.nonzero()[:, 0] + 1).tolist() for column in rollout.truncated.T]
    assert ends == [[200, 400], [50, 250], [100, 300], [150, 350]]
    assert [length for _, length in envs.take_episodes()] == [200] * 5


ONE = Counter()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ("Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("Pendulum-v0", "Did you mean 'Pendulum-v1'"),
        ("", "Unknown environment"),
        ("no_such_module:Task-v0", "no_such_module"),
        (ONE, "function that makes a new"),
        (lambda: ONE, "same environment twice"),
        (lambda: [gymnasium.make("CartPole-v1")], "one gymnasium.Env"),
        (lambda: Sabotaged(lambda o, r, d, t, i: (o, r, d, i), at=1), "old gym"),
        (lambda: Sabotaged(lambda o, r, d, t, i: (o, o, d, t, i), at=1), "one number"),
    ],
)
def test_a_bad_task_is_explained(env, cause):
    with pytest.raises(UsageError, match=cause):
        Envs(env, 2).step(torch.zeros(2, dtype=torch.long))


class OldStep(Counter):
    def step(self, action):
        return self.count, 1.0, False, {}


class OldReset(Counter):
    def reset(self):
        return self.count


class BareReset(Counter):
    def reset(self, seed=None, options=None):
        return self.count


class ManyFlags(Counter):
    def step(self, action):
        return self.count, 1.0, np.zeros(2, bool), False, {}


class NeedsSize(Counter):
    def __init__(self, size):
        pass


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (OldStep, "old gym"),
        (OldReset, "seed=None, options=None"),
        (BareReset, r"return \(observation, info\)"),
        (ManyFlags, "terminated flag must be one number"),
        (NeedsSize, "size"),
        (gymnasium.Env, "must set self.observation_space"),
    ],
)
def test_a_registered_tasks_mistake_is_explained_despite_its_wrappers(task, cause, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", task, max_episode_steps=9)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    with pytest.raises(UsageError, match=cause):
        Envs("Mine-v0").step(torch.zeros(1, dtype=torch.long))
