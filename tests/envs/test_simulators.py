"""Tasks that open, seed or draw otherwise than Gymnasium's own."""

import io
import random

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image

import rlcourse
from rlcourse import UsageError
from rlcourse.display import replay
from rlcourse.envs import Envs
from rlcourse.envs.make import make_env
from rlcourse.envs.spec import with_kwargs
from rlcourse.runs.evaluation import evaluate
from tests.envs.test_wrappers import Signal
from tests.tasks import Counter, same_state

ONE = {"num_envs": 1, "total_steps": 64, "rollout_steps": 6, "progress": False}


def simulator(starts_in):
    class Simulator(Signal):
        running = None

        def __init__(self, render_mode=None):
            super().__init__(render_mode=render_mode)
            if starts_in == "__init__":
                self.connect()

        def connect(self):
            if Simulator.running not in (None, self):
                raise RuntimeError("The licence is in use.")
            Simulator.running = self

        def reset(self, **options):
            if starts_in == "reset":
                self.connect()
            return super().reset(**options)

        def step(self, action):
            assert Simulator.running is self
            return super().step(action)

        def close(self):
            if Simulator.running is self:
                Simulator.running = None

    return Simulator


@pytest.mark.slow
@pytest.mark.parametrize("starts_in", ["__init__", "reset"])
def test_one_instance_at_a_time_is_enough(starts_in, tmp_path):
    task = simulator(starts_in)
    report = rlcourse.check_task(task, steps=300)
    assert report.problems == rlcourse.check_task(Signal, steps=300).problems
    assert "num_envs=1" in report.summary
    run = rlcourse.train("ppo", task, **ONE)
    usual = rlcourse.train("ppo", Signal, **ONE)
    assert run.evaluate(25) == usual.evaluate(25)
    rlcourse.resume(run, until=100, progress=False)
    assert replay(run).gif
    rlcourse.resume(run, until=140, progress=False)
    assert len(rlcourse.record(run, episodes=2)["rewards"]) == 8
    rlcourse.resume(run, until=180, progress=False)
    run.save(tmp_path)
    rlcourse.resume(run, until=220, progress=False)
    run.save()
    assert same_state(run, loaded := rlcourse.load(tmp_path, env=task))
    assert rlcourse.resume(loaded, until=260, progress=False).step >= 260
    assert rlcourse.check_task(lambda: task(), steps=300) == report
    rlcourse.train("ppo", task, **ONE).close()
    assert task.running is None


def test_an_edited_one_instance_task_is_noticed(tmp_path):
    task = simulator("__init__")
    rlcourse.train("ppo", task, **ONE).save(tmp_path)
    task.seen = lambda self: np.zeros(2, np.float32)
    with pytest.raises(UsageError, match="its observations"):
        rlcourse.train("ppo", task, out=tmp_path, resume=True, **ONE | {"total_steps": 99})


def test_an_inline_worker_takes_turns_too():
    run = rlcourse.train("impala", simulator("__init__"), workers=1, backend="inline", **ONE)
    assert len(run.evaluate(2).returns) == 2
    assert rlcourse.resume(run, until=run.step + 50, progress=False).step > 110


def test_more_copies_of_it_are_refused_and_none_stays_open():
    task = simulator("__init__")
    with pytest.raises(UsageError, match=r"licence.*num_envs=1"):
        rlcourse.start("ppo", task)
    assert task.running is None


def test_taking_turns_so_often_that_no_episode_ends_is_refused():
    run = rlcourse.start("a2c", simulator("__init__"), num_envs=1, rollout_steps=2, total_steps=10)
    with pytest.raises(UsageError, match="never reaches the end"):
        for _ in run:
            run.evaluate(1)


def client(noise=lambda: 0.0, shares=True):
    """Its copies are separate objects, and the simulator that they drive may be one."""
    server = gymnasium.make("Pendulum-v1", max_episode_steps=8)

    class Client(gymnasium.Env):
        observation_space, action_space = server.observation_space, server.action_space

        def __init__(self):
            self.server = server if shares else gymnasium.make(server.spec)

        def reset(self, **options):
            return self.server.reset(**options)

        def step(self, action):
            seen, reward, *rest = self.server.step(action)
            return seen + noise(), reward + noise(), *rest

    return Client


UNSEEDED = np.random.default_rng()
NOISES = [lambda: 0.0, np.random.random, random.random, lambda: torch.rand(()).item()]
NOISES += [UNSEEDED.random, lambda: float(UNSEEDED.random() < 0.05)]


@pytest.mark.parametrize("noise", NOISES)
def test_copies_that_share_a_simulator_are_refused_and_noisy_ones_are_not(noise):
    with pytest.raises(UsageError, match=r"share their state.*num_envs=1"):
        rlcourse.start("ppo", client(noise))
    assert rlcourse.start("ppo", client(noise, shares=False)).envs.num_envs > 1


@pytest.mark.slow
def test_a_worker_process_refuses_copies_that_share_a_simulator():
    with pytest.raises(UsageError, match="share their state"):
        rlcourse.train("impala", client(), workers=1, total_steps=500, progress=False)


def test_an_offline_lesson_is_scored_truly_on_a_shared_simulator():
    demos = rlcourse.record(lambda _: 0.0, client(), episodes=1)
    runs = [rlcourse.start("iql", client(shares=one), demos=demos) for one in (True, False)]
    assert runs[0].evaluate(3) == runs[1].evaluate(3)


def test_copies_may_draw_from_one_space():
    class Static(Counter):
        def reset(self, *, seed=None, options=None):
            self.observation_space.seed(seed)
            return self.observation_space.sample(), {}

        def step(self, action):
            return self.observation_space.sample(), 1.0, False, False, {}

    assert rlcourse.start("ppo", Static).envs.num_envs > 1


def test_inline_workers_cannot_share_a_simulator_either():
    with pytest.raises(UsageError, match="workers=1"):
        rlcourse.start("impala", client(), num_envs=1, workers=2, backend="inline")


def test_evaluation_does_not_reach_into_the_episode_of_a_shared_simulator():
    settings = {"num_envs": 1, "total_steps": 60, "eval_every": 20, "eval_episodes": 2}
    run = rlcourse.train("ppo", client(), rollout_steps=10, progress=False, **settings)
    assert set(run.history.episodes["length"]) == {8}
    alone = evaluate(run.agent, client(shares=False), 3, 0, True, None)
    assert run.evaluate(3) == alone


def test_a_saved_run_whose_copies_share_a_simulator_opens_and_is_scored_truly(tmp_path):
    score = rlcourse.start("ppo", client(shares=False), out=tmp_path).evaluate(3)
    with pytest.warns(UserWarning) as caught:
        loaded = rlcourse.load(tmp_path, env=client())
    assert loaded.evaluate(3) == score
    with pytest.raises(UsageError, match="share their state"):
        rlcourse.resume(loaded, until=loaded.step + 1)
    assert any("share their state" in str(one.message) for one in caught)


def test_evaluation_leaves_the_training_of_other_tasks_alone():
    run = rlcourse.start("ppo", Signal, num_envs=1, total_steps=64, rollout_steps=6)
    for _ in run:
        run.evaluate(2)
    assert same_state(run, rlcourse.train("ppo", Signal, **ONE))


@pytest.mark.parametrize("greedy", [True, False])
@pytest.mark.parametrize(("task", "steps"), [("CartPole-v1", 25), ("Pendulum-v1", 10)])
def test_evaluating_one_copy_at_a_time_gives_the_same(task, steps, greedy):
    agent = rlcourse.train("a2c", task, total_steps=600, progress=False).agent
    arguments = agent, task, 23, 5, greedy, steps
    assert evaluate(*arguments, singly=True) == evaluate(*arguments)


class SignedSeed(Signal):
    def reset(self, *, seed=None, options=None):
        assert seed is None or 0 <= seed < 2**31
        return super().reset(seed=seed)


def test_seeds_fit_a_signed_32_bit_number():
    most = 2**32 - 1
    for lesson, settings in [("ppo", {}), ("impala", {"backend": "inline"})]:
        run = rlcourse.train(lesson, SignedSeed, seed=most, **ONE | {"num_envs": 16}, **settings)
    assert len(run.evaluate(3, seed=most).returns) == 3
    assert len(rlcourse.record(run, episodes=2, seed=most)["rewards"]) == 8
    assert replay(run, seed=most).gif


def drawing(render, modes=("rgb_array",)):
    class Drawn(Signal):
        def __init__(self):
            super().__init__()
            self.metadata = {"render_modes": list(modes), "render_fps": 40}

        def render(self):
            return render(self.time, np.full((8, 8, 3), 200, np.uint8))

    return Drawn


@pytest.mark.parametrize(
    "task",
    [
        drawing(lambda _, frame: [0 * frame, frame], ["rgb_array_list"]),
        drawing(lambda time, frame: [frame] * (time % 2), ["rgb_array_list"]),
        drawing(lambda _, frame: [0 * frame, frame]),
        drawing(lambda time, frame: frame if time % 2 else None),
        drawing(lambda time, frame: frame if time == 4 else None),
        drawing(lambda _, frame: frame[..., :1]),
        drawing(lambda _, frame: frame.tolist()),
    ],
)
def test_a_replay_shows_the_newest_frame(task):
    still = Image.open(io.BytesIO(replay(rlcourse.start("ppo", task)).still))
    assert still.getpixel((115, 120)) == (200, 200, 200)


def test_gymnasiums_list_of_frames_replays_like_single_frames():
    pytest.importorskip("pygame")
    with pytest.warns(UserWarning, match="RenderCollection"):
        listed = rlcourse.start(
            "ppo", lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array_list"), num_envs=1
        )
    assert replay(listed).gif == replay(rlcourse.start("ppo", "CartPole-v1")).gif


@pytest.mark.parametrize(("drawn", "cause"), [(None, "no frame"), ("+--+", "must return an array")])
def test_a_task_that_draws_nothing_is_explained(drawn, cause):
    with pytest.raises(UsageError, match=cause):
        replay(rlcourse.start("ppo", drawing(lambda *_: drawn)))


@pytest.mark.parametrize("game", ["Backgammon", "VideoCheckers"])
def test_an_atari_game_without_a_no_op_starts(game):
    pytest.importorskip("ale_py")
    assert Envs(f"Atari/{game}-v5").observations.shape == (1, 4 * 84 * 84)


@pytest.mark.slow
def test_ataris_vector_form_plays_as_its_single_one_does():
    pytest.importorskip("ale_py")
    game = with_kwargs("Atari/SpaceInvaders-v5", {"repeat_action_probability": 0.0})
    envs, single = Envs(game, once=True), make_env(game)
    assert type(envs.first.unwrapped).__name__ == "AtariVectorEnv"
    for _ in range(4):  # no frame of a stack is black
        assert envs.observations.view(4, -1).any(1).all()
        envs.step(torch.zeros(1, dtype=torch.long))
    rewards = []
    while envs.running.any():
        rewards += envs.step(torch.ones(1, dtype=torch.long)).rewards.tolist()
    single.reset(seed=0)
    theirs, over = [], False
    while not over:
        _, reward, over, *_ = single.step(1)
        theirs.append(reward)
    assert max(rewards) == max(theirs) > 1  # the game's own points
    assert len(rewards) > len(theirs) * 0.6  # all its lives


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"difficulty": 0}], ids=["in C++", "in Python"])
def test_ataris_actions_are_sticky_unless_that_is_switched_off(options):
    pytest.importorskip("ale_py")

    def paddles(**more):
        envs = Envs(with_kwargs("Atari/Breakout-v5", options | more), 2)
        for step in range(30):
            seen = envs.step(torch.full((2,), 2 + step % 2)).next_observations
        return seen.view(2, 4, 84, 84)

    assert torch.equal(*paddles(repeat_action_probability=0.0))  # and no ball has been fired
    assert not torch.equal(*paddles())


def test_an_atari_game_takes_the_emulators_keywords():
    pytest.importorskip("ale_py")
    options = {"repeat_action_probability": 0.0, "full_action_space": True, "frameskip": 2}
    env = make_env(with_kwargs("Atari/Pong-v5", options))
    assert env.unwrapped.ale.getFloat("repeat_action_probability") == 0
    assert env.action_space.n == 18
    assert env.reset()[1]["frame_number"] + 2 == env.step(0)[4]["frame_number"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Bakery-v9", "module:Bakery-v9"),
        ("MiniGrid-Nowhere-v0", "minigrid:MiniGrid-Nowhere-v0"),
        ("json:Bakery-v9", "gymnasium.register"),
    ],
)
def test_an_unknown_id_is_told_of_its_module(name, advice):
    with pytest.raises(UsageError, match=advice):
        rlcourse.start("ppo", name)
