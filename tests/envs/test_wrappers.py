"""Each of Gymnasium's wrappers and spaces trains and scores rightly, or is refused at the start."""

import warnings
from contextlib import closing, nullcontext
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium import wrappers as w
from gymnasium.envs.registration import EnvSpec, WrapperSpec

import rlcourse
from rlcourse import UsageError
from rlcourse.envs import Envs
from rlcourse.runs.kinds import environments
from tests.tasks import Guess

QUICK = {"total_steps": 1600, "num_envs": 8, "rollout_steps": 16, "learning_rate": 0.01}
QUICK |= {"hidden_size": 16, "gamma": 0.5, "progress": False}


class Signal(gymnasium.Env):
    """Four steps that pay 10 for the action that the signal asks for. Ignoring it scores 20."""

    def __init__(self, shows="vector", push=False, render_mode=None):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 100_000}
        self.shows, self.render_mode = shows, render_mode
        vector = spaces.Box(-1, 1, (2,))
        self.observation_space = {
            "vector": vector,
            "pixels": spaces.Box(0, 255, (8, 8, 3), np.uint8),
            "dict": spaces.Dict(signal=vector, mission=spaces.Text(5)),
        }[shows]
        self.action_space = spaces.Box(2, 6, (1,)) if push else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.up, self.time = int(self.np_random.integers(2)), 0
        return self.seen(), {}

    def seen(self):
        vector = np.full(2, self.up - 0.5, np.float32)
        if self.shows == "dict":
            return {"signal": vector, "mission": "go"}
        return vector if self.shows == "vector" else self.render()

    def step(self, action):
        if isinstance(self.action_space, spaces.Box):
            assert 2 <= action[0] <= 6
            action = action[0] > 4
        self.time += 1
        return self.seen(), 10.0 * (int(action) == self.up), self.time >= 4, False, {}

    def render(self):
        frame = np.zeros((8, 8, 3), np.uint8)
        frame[:, 4 * self.up : 4 * self.up + 4] = 255
        return frame


PIXELS, PUSH, DRAWN = {"shows": "pixels"}, {"push": True}, {"render_mode": "rgb_array"}


class Case(NamedTuple):
    arguments: tuple = ()
    task: dict = {}  # noqa: RUF012
    refusal: str = ""
    warning: str = ""
    needs: str = ""
    score: float = 40


TABLE = {
    "AddRenderObservation": Case(task=DRAWN),
    "AddWhiteNoise": Case((0.1,), DRAWN),
    "ArrayConversion": Case((np, np), needs="array_api_compat"),
    "Autoreset": Case(),
    "ClipAction": Case(task=PUSH),
    "ClipReward": Case((0, 1)),
    "DelayObservation": Case((1,), score=30),  # the first step is blind
    "DiscretizeAction": Case((2,), PUSH),
    "DiscretizeObservation": Case((2,)),
    "DtypeObservation": Case((np.float64,), PIXELS),
    "FilterObservation": Case((["signal"],), {"shows": "dict"}),
    "FlattenObservation": Case(task=PIXELS),
    "FrameStackObservation": Case((4,), PIXELS),
    "GrayscaleObservation": Case((True,), PIXELS),
    "HumanRendering": Case(task=DRAWN, warning="replay", needs="pygame"),
    "JaxToNumpy": Case(needs="jax"),
    "JaxToTorch": Case(needs="jax"),
    "MaxAndSkipObservation": Case((2,)),
    "NormalizeObservation": Case(refusal="normalize_observations"),
    "NormalizeReward": Case(refusal="normalize_rewards"),
    "NumpyToTorch": Case(task=PUSH, needs="array_api_compat"),
    "ObstructView": Case((0.1, 1), DRAWN),
    "OrderEnforcing": Case(),
    "PassiveEnvChecker": Case(),
    "RecordEpisodeStatistics": Case(),
    "RecordVideo": Case(("videos", lambda _: False), DRAWN, refusal="overwrite", needs="moviepy"),
    "RenderCollection": Case(task=DRAWN, warning="replay"),
    "RepeatAction": Case((2,)),
    "RescaleAction": Case((np.float32(-9), np.float32(-8)), PUSH),
    "RescaleObservation": Case((np.float32(5), np.float32(6))),
    "ReshapeObservation": Case(((2, 1),)),
    "ResizeObservation": Case(((6, 6),), PIXELS, needs="cv2"),
    "StickyAction": Case((0.25,)),
    "TimeAwareObservation": Case(),
    "TimeLimit": Case((3,), score=30),
    "TransformAction": Case((lambda action: 1 - action, None)),
    "TransformObservation": Case((np.negative, None)),
    "TransformReward": Case((lambda reward: reward / 100,)),
}
APART = {"AtariPreprocessing", "vector"}  # they have tests of their own


def test_the_table_has_every_wrapper():
    assert set(w.__all__) <= TABLE.keys() | APART


@pytest.mark.parametrize("name", TABLE)
def test_a_wrapper_trains_and_scores_rightly_or_is_refused(name, monkeypatch, tmp_path):
    case = TABLE[name]
    if case.needs:
        pytest.importorskip(case.needs)
    if name.startswith("Jax"):
        pytest.importorskip("array_api_compat")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.chdir(tmp_path)

    def make():
        task = Signal(**case.task)
        task = w.TimeLimit(task, 9) if name == "TimeAwareObservation" else task
        return getattr(w, name)(task, *case.arguments)

    if case.refusal:
        for call in (
            rlcourse.check_task,
            lambda env: rlcourse.start("ppo", env),
            lambda env: rlcourse.record(lambda _: 0, env, episodes=1),
        ):
            with pytest.raises(UsageError, match=f"{name}.*{case.refusal}"):
                call(make)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = rlcourse.train("ppo", make, **QUICK)
    ours = [str(one.message) for one in caught if "gymnasium" not in one.filename]
    assert [name in text and case.warning in text for text in ours] == [True] * bool(case.warning)
    with closing(run), warnings.catch_warnings(action="ignore"):
        returns = run.evaluate(10).returns
    assert min(returns) >= case.score and max(returns) == (40 if "Delay" in name else case.score)
    assert set(run.history.episodes["return"]) <= {0, 10, 20, 30, 40}
    assert run.history.recent_return > 0.75 * case.score


def test_atari_is_scored_on_whole_games():
    pytest.importorskip("ale_py")
    pytest.importorskip("cv2")

    def make(**options):
        return w.AtariPreprocessing(gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1), **options)

    with pytest.raises(UsageError, match=r"AtariPreprocessing.*terminal_on_life_loss=False"):
        rlcourse.start("ppo", lambda: make(terminal_on_life_loss=True), num_envs=1)
    run = rlcourse.start("ppo", make, num_envs=1)
    assert run.evaluate(1, max_steps=100).mean in (-1, -2, -3)


class Subclass(w.NormalizeObservation):
    pass


class Centred(gymnasium.ObservationWrapper):
    mean = 0.0

    def observation(self, observation):
        self.mean = 0.99 * self.mean + 0.01 * observation
        return observation - self.mean


class InStep(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.running_mean = 0.0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.running_mean += 0.01 * (reward - self.running_mean)
        return observation, reward - self.running_mean, *rest


class Largest:
    size = 1.0

    def __call__(self, reward):
        self.size = max(self.size, abs(reward))
        return reward / self.size


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.random = np.random.default_rng(seed)

    def observation(self, observation):
        return observation + self.random.normal(0, 0.01, 2)


class Smoothed(Centred):
    def reset(self, **options):
        self.mean = 0.0
        return super().reset(**options)


def frozen(env):
    env = w.NormalizeObservation(env)
    env.update_running_mean = False
    return env


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (InStep, "InStep.*normalize_rewards"),
        (Subclass, "Subclass.*normalize_observations"),
        (lambda env: w.TimeLimit(Centred(env), 3), "Centred.*normalize_observations"),
        (lambda env: w.TransformReward(env, Largest()), "TransformReward.*normalize_rewards"),
    ],
)
def test_running_statistics_are_found_in_any_wrapper(wrap, cause):
    with pytest.raises(UsageError, match=cause):
        rlcourse.start("ppo", lambda: wrap(Signal()))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "wrap", [frozen, Smoothed, lambda e: Noisy(e, 0), lambda e: Noisy(e, None)]
)
def test_other_state_in_a_wrapper_is_no_fault(wrap):
    assert rlcourse.train("ppo", lambda: wrap(Signal()), **QUICK).evaluate(5).mean == 40


def test_a_wrapper_in_a_spec_is_found(monkeypatch):
    extra = WrapperSpec("NormalizeObservation", "gymnasium.wrappers:NormalizeObservation", {})
    spec = EnvSpec("Mine-v0", Signal, additional_wrappers=(extra,))
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    with pytest.raises(UsageError, match="NormalizeObservation"):
        rlcourse.start("ppo", "Mine-v0")


def test_a_run_saved_with_a_wrapper_that_is_now_refused_opens(tmp_path, monkeypatch):
    def make():
        return w.NormalizeObservation(Signal())

    with monkeypatch.context() as before:
        before.setattr(environments, "env_errors", lambda _: [])
        step = rlcourse.train("ppo", make, out=tmp_path, **QUICK | {"total_steps": 1}).step
    with pytest.warns(UserWarning, match="NormalizeObservation"):
        assert rlcourse.load(tmp_path, env=make).step == step > 0


class Shaped(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1


class Impatient(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward / 2 - self.unwrapped.time


def paying(change):
    return lambda env: w.TransformReward(env, change)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("wrap", "learned", "score", "scored"),
    [
        (lambda env: env, 40, 40, ""),
        (lambda env: w.ClipReward(env, 0, 2), 8, 40, "rewards before ClipReward"),
        (paying(np.sign), 4, 40, "rewards before TransformReward"),
        (paying(lambda reward: reward / 10), 4, 40, "rewards before TransformReward"),
        (
            lambda env: w.RepeatAction(w.ClipReward(env, 0, 2), 2),
            8,
            40,
            "rewards before ClipReward",
        ),
        (paying(np.negative), -40, -40, "rewards of TransformReward"),
        (Shaped, 44, 44, "rewards of Shaped"),
        (Impatient, 10, 10, "rewards of Impatient"),
        (lambda env: w.ClipReward(Shaped(env), 0, 2), 8, 44, "rewards before ClipReward"),
        (lambda env: Shaped(w.ClipReward(env, 0, 2)), 12, 12, "rewards of Shaped"),
    ],
)
def test_a_score_leaves_out_clipping_and_scaling_and_no_other_change(wrap, learned, score, scored):
    def make():
        return wrap(Signal())

    envs, paid = Envs(make, 3, once=True), 0
    while envs.running.any():
        paid += envs.step((envs.observations[:, 0] > 0).long()).rewards
    assert paid.tolist() == [learned] * 3
    assert [total for total, _ in envs.take_episodes()] == [score] * 3
    log = rlcourse.record(lambda seen: int(seen[0] > 0), make, episodes=1)
    run = rlcourse.start("iql", make, demos=log)
    assert run.agent.demonstrations.rewards.sum() == learned
    found = run.evaluate()
    assert score in found.returns and found.scored == scored and scored in repr(found)
    assert scored in rlcourse.check_task(make, steps=8).summary


def test_an_agent_that_learns_a_wrappers_objective_scores_well():
    run = rlcourse.train("ppo", lambda: w.TransformReward(Signal(), lambda r: 10 - r), **QUICK)
    assert run.evaluate().mean == 40 and run.act([0.5, 0.5]) == 0


def test_check_task_reports_the_return_before_clipping():
    summary = rlcourse.check_task(lambda: w.ClipReward(Signal(), 0, 2), steps=2000).summary
    assert float(summary.split("mean return ")[1].split(",")[0]) == pytest.approx(20, abs=3)


def pushed(space):
    return lambda: Guess(spaces.Discrete(2), [0, 1], space, [[0], [1]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (pushed(spaces.Box(-3e38, 3e38, (1,))), "in name only"),
        (pushed(spaces.Box(-1e10, 1e10, (1,))), "in name only"),
        (pushed(spaces.Box(0, np.finfo(float).max, (1,), float)), "in name only"),
        (pushed(spaces.Box(0, 2**31 - 1, (1,), np.int32)), "in name only"),
        (pushed(spaces.Box(0, 1, (0,))), "empty"),
        (lambda: w.ClipAction(pushed(spaces.Box(0, np.inf, (1,)))()), "infinite bounds"),
        (
            lambda: w.TransformAction(
                Signal(push=True), np.tanh, spaces.Box(-np.inf, np.inf, (1,))
            ),
            "infinite bounds",
        ),
    ],
)
def test_bounds_that_bound_nothing_are_refused(make, cause):
    for call in (rlcourse.check_task, lambda env: rlcourse.start("sac", env)):
        with pytest.raises(UsageError, match=cause):
            call(make)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("low", "high", "wide"), [(-1e6, 1e6, True), (0, 5e4, False)])
def test_very_wide_bounds_bring_a_warning(low, high, wide):
    with pytest.warns(UserWarning, match="very wide") if wide else nullcontext():
        run = rlcourse.start("ppo", pushed(spaces.Box(low, high, (1,))))
    assert run.act(0) == (low + high) / 2


TWO = spaces.Discrete(2)
SPACES = {  # a space, and two of its members if it serves for observations
    "Box": (spaces.Box(0, 1, (1,)), [[0.1], [0.9]]),
    "Discrete": (TWO, [0, 1]),
    "MultiDiscrete": (spaces.MultiDiscrete([2, 3]), [[0, 2], [1, 0]]),
    "MultiBinary": (spaces.MultiBinary(2), [[0, 1], [1, 0]]),
    "Dict": (spaces.Dict(a=TWO), [{"a": 0}, {"a": 1}]),
    "Tuple": (spaces.Tuple([TWO, spaces.Dict(a=TWO)]), [(0, {"a": 0}), (0, {"a": 1})]),
    "Text": (spaces.Text(5), None),
    "Sequence": (spaces.Sequence(TWO), None),
    "Graph": (spaces.Graph(TWO, None), None),
    "OneOf": (spaces.OneOf([TWO, TWO]), None),
}


def test_the_table_has_every_space():
    kinds = (getattr(spaces, name) for name in spaces.__all__)
    found = {k.__name__ for k in kinds if isinstance(k, type) and issubclass(k, spaces.Space)}
    assert found - {"Space"} <= SPACES.keys()


@pytest.mark.parametrize("name", SPACES)
def test_a_space_of_observations_is_learned_or_refused(name):
    space, members = SPACES[name]
    if members:
        run = rlcourse.train("ppo", lambda: Guess(space, members, TWO, [0, 1]), **QUICK)
        assert run.evaluate().mean == 1
        return
    for whole, cause in [
        (space, f"observation is of type {name}.*TransformObservation"),
        (spaces.Dict(a=TWO, b=space), rf"\['b'\].*{name}.*FilterObservation"),
        (spaces.Tuple([space, TWO]), r"\[0\].*FilterObservation"),
        (spaces.Dict(a=spaces.Dict(b=space, c=TWO)), r"\['a'\]\['b'\].*TransformObservation"),
    ]:
        with pytest.raises(UsageError, match=cause):
            rlcourse.start("ppo", lambda whole=whole: Guess(whole, [], TWO, []))


@pytest.mark.parametrize("name", SPACES)
def test_a_space_of_actions_is_learned_or_refused(name):
    space, members = SPACES[name]

    def make():
        return Guess(TWO, [0, 1], space, members)

    if members and name not in ("Dict", "Tuple"):
        assert rlcourse.train("ppo", make, **QUICK).evaluate().mean > 0.75
    else:
        with pytest.raises(UsageError, match=f"{name}.*TransformAction"):
            rlcourse.start("ppo", make)
