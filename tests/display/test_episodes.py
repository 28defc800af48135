"""Replays of robots, of Atari games, and of episodes that are longer than their film."""

import io
import os
from itertools import pairwise

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence
from playwright.sync_api import sync_playwright

import rlcourse
from rlcourse import UsageError
from rlcourse.display import episodes, replay
from rlcourse.envs import rendering
from tests.tasks import Counter
from tools.browser import OFFLINE, find_browser

ON_CI = bool(os.environ.get("CI"))  # where nothing may be skipped for lack of a program


class Racing(gymnasium.Wrapper):
    """Half a second of a cheetah that is far beyond the end of Gymnasium's floor."""

    def __init__(self):
        super().__init__(gymnasium.make("HalfCheetah-v5", max_episode_steps=10))

    def reset(self, **options):
        found, robot = self.env.reset(**options), self.unwrapped
        robot.data.qpos[0], robot.data.qvel[0] = 300, 8
        return found


class Endless(Counter):
    def __init__(self):
        super().__init__(False, False)
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 20}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def frames_of(data):
    return ImageSequence.all_frames(Image.open(io.BytesIO(data)))


@pytest.fixture
def captions(monkeypatch):
    found, captioned = [], episodes._captioned

    def recording(pixels, text, *rest):
        found.append(text)
        return captioned(pixels, text, *rest)

    monkeypatch.setattr(episodes, "_captioned", recording)
    return found


@pytest.fixture(scope="module")
def robot():
    pytest.importorskip("mujoco")
    return rlcourse.start("ppo", Racing, num_envs=1)


@pytest.fixture(scope="module")
def film(robot):
    try:
        return replay(robot)
    except UsageError as error:
        if ON_CI or "no OpenGL" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.mark.slow
def test_a_robot_is_large_smooth_and_light_and_stays_in_view_on_a_floor(film, tmp_path):
    *frames, _ = frames_of(film.animation)
    assert [frame.info["duration"] for frame in frames] == [40] * 12  # from 9 steps of 50 ms
    pictures = [np.asarray(frame, int)[20:, :480] for frame in frames]
    assert pictures[0].shape == (480, 480, 3)
    for before, after in pairwise(pictures):
        assert (after[..., 0] > after[..., 1] + 20)[120:400, 100:380].sum() > 500  # its body
        assert np.abs(after - before)[-60:].mean() > 1  # the tiles go by in every frame
    assert len(film.animation) < len(film.gif) / 4
    assert [frame.info["duration"] for frame in frames_of(film.gif)] == [40] * 12 + [2000]
    film.save(tmp_path / "robot.avif")
    assert Image.open(tmp_path / "robot.avif").n_frames == 13


@pytest.mark.slow
def test_a_robots_short_film_ends_like_its_whole_one_with_the_evaluated_return(
    robot, film, captions
):
    before = os.environ.get("MUJOCO_GL")
    short = replay(robot, seconds=0.1)
    ending = f"step 10, return {robot.evaluate(1).mean:.4g}\nSteps 3 to 9 are not shown."
    assert captions == ["step 0", "step 1", "step 2", ending]
    first, second = (
        np.asarray(frames_of(one.still)[0].convert("RGB"), int) for one in (film, short)
    )
    assert np.abs(first - second)[20:-20].mean() < 3 < second[20:-20, :480].std()
    assert os.environ.get("MUJOCO_GL") == before


@pytest.mark.slow
@pytest.mark.skipif(not find_browser() and not ON_CI, reason="no Chromium or Chrome on PATH")
def test_a_browser_plays_a_robot_again_and_again(film):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=find_browser(), args=OFFLINE).new_page()
        page.set_content(film._repr_mimebundle_()["text/html"])
        image = page.locator("img")
        assert image.evaluate("image => image.naturalHeight") == 500
        page.wait_for_timeout(3000)  # past the end of the first showing
        first = image.screenshot()
        assert any(image.screenshot() != first for _ in range(300))


@pytest.mark.parametrize(
    ("chosen", "trial", "advice"),
    [
        (None, "import os; os._exit(139)", r"(?s)finds no OpenGL.*(libosmesa6|desktop).*crashed"),
        ("none", "raise SystemExit('planted')", r"(?s)MUJOCO_GL=none.*planted"),
    ],
)
def test_a_driver_that_fails_is_explained(chosen, trial, advice, robot, monkeypatch):
    monkeypatch.setattr(rendering, "_backend", rendering._backend.__wrapped__)
    monkeypatch.setattr(rendering, "_TRIAL", trial)
    monkeypatch.setenv("MUJOCO_GL", chosen or "")
    with pytest.raises(UsageError, match=advice):
        replay(robot)


def test_an_atari_game_is_filmed_in_real_time_whatever_its_frame_skip(captions):
    pytest.importorskip("ale_py")
    short = {"frameskip": 2, "max_episode_steps": 40}
    run = rlcourse.start("ppo", "Atari/Pong-v5", env_kwargs=short, num_envs=1)
    *frames, _ = frames_of(replay(run, seconds=1).animation)
    assert captions[:-1] == [f"step {step}" for step in range(0, 31, 2)]
    assert captions[-1].endswith("Steps 31 to 39 are not shown.")
    assert {(frame.height, frame.info["duration"]) for frame in frames} == {(440, 67)}


def test_an_episode_that_outlasts_its_film_says_so(captions, monkeypatch):
    monkeypatch.setattr("rlcourse.runs.evaluation.STEPS_WITHOUT_LIMIT", 300)
    run = rlcourse.start("ppo", Endless, num_envs=1)
    replay(run)
    assert captions[-1].startswith("step 300, return")
    assert captions[-1].endswith("Steps 201 to 299 are not shown.\nThe episode had not ended.")
    with pytest.raises(UsageError, match="seconds must be"):
        replay(run, seconds=0)
