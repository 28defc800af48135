"""When to take a picture of an episode, and how: in general, of an Atari game, and of a robot."""

import copy
import math
from typing import Any

import numpy as np

from rlcourse.envs.rendering import frame_of, opengl
from rlcourse.envs.vector import Envs

_FRAMES = 200


class Camera:
    """Spreads its frames over a whole episode, unless it is to film so many `seconds`."""

    large = False

    def __init__(self, envs: Envs, seconds: float | None) -> None:
        self._env: Any = envs.first
        self._rate = envs.frames_per_second
        spread = 0 if seconds else (envs.time_limit or 0) / _FRAMES
        self.interval = math.ceil(max(self._rate / 20, spread)) / self._rate  # between frames
        self.seconds = seconds or _FRAMES * self.interval

    def follow(self, steps: int) -> float:
        """Call it before each step, and after the last. It gives the episode's time in seconds."""
        return steps / self._rate

    def picture(self, time: float) -> np.ndarray | None:
        """For a time since the step before. Only a robot can be drawn between two steps."""
        return frame_of(self._env)

    def close(self) -> None:
        pass


class AtariCamera(Camera):
    """Goes by the console's clock, since a step is any number of its 60 frames a second."""

    large = True

    def __init__(self, envs: Envs, seconds: float | None) -> None:
        super().__init__(envs, seconds)
        self._console = self._env.unwrapped.ale
        self._began = self._console.getFrameNumber()
        self.interval, self.seconds = 4 / 60, seconds or 30

    def follow(self, steps: int) -> float:
        return (self._console.getFrameNumber() - self._began) / 60


class RobotCamera(Camera):
    """Draws a copy of MuJoCo's state, so the episode is the one that `evaluate` plays."""

    large = True

    def __init__(self, envs: Envs, seconds: float | None) -> None:
        import mujoco

        super().__init__(envs, seconds)
        self.interval, self.seconds = 1 / 25, seconds or 8
        self._renderer = renderer = self._env.unwrapped.mujoco_renderer
        self._model, self._data = model, data = renderer.model, renderer.data
        renderer.data = copy.copy(data)
        self._began, self._poses = data.time, [(0.0, data.qpos.copy())]

        # Without a GPU, reflections and shadows would take most of the time.
        model.mat_reflectance[:] = model.light_castshadow[:] = 0

        # Gymnasium's default camera may stand still, and its floors end after 40 metres.
        track = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        self._tracks = track >= 0 and renderer.camera_id in (-1, track)
        self._floors = np.flatnonzero(
            self._tracks & (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE)
        )
        if self._tracks:
            renderer.camera_id = track
        for floor in self._floors:
            _repaint(model, int(floor))

    def follow(self, steps: int) -> float:
        now = max(self._data.time - self._began, steps / self._rate)  # a wrapper may repeat actions
        self._poses = [self._poses[-1], (now, self._data.qpos.copy())]
        return now

    def picture(self, time: float) -> np.ndarray | None:
        import mujoco

        model, drawn = self._model, self._renderer.data
        (then, before), (now, after) = self._poses
        motion = np.zeros(model.nv)
        mujoco.mj_differentiatePos(model, motion, 1, before, after)  # rotations are not linear
        drawn.qpos, drawn.mocap_pos, drawn.mocap_quat = (
            after,
            self._data.mocap_pos,
            self._data.mocap_quat,
        )
        if then < time < now:
            mujoco.mj_integratePos(model, drawn.qpos, motion, (time - now) / (now - then))
        mujoco.mj_forward(model, drawn)
        if self._tracks:
            centre = drawn.subtree_com[model.cam_bodyid[camera := self._renderer.camera_id]]
            drawn.cam_xpos[camera] += (drawn.cam_xpos[camera] - centre) / 4  # or Ant's feet are cut
        sizes = model.geom_size[self._floors]
        model.geom_size[self._floors, :2] = 0  # endless, as they are to the robot
        try:
            with opengl():
                return frame_of(self._env)
        finally:
            model.geom_size[self._floors] = sizes

    def close(self) -> None:
        """Left to the garbage collector, this would delete the buffers of the next replay."""
        if self._renderer.viewer:
            self._renderer.viewer.con.free()


def _repaint(model: Any, floor: int) -> None:
    """For an endless floor. Paler too, since black and white tiles would take most of the bytes."""
    if (material := model.geom_matid[floor]) < 0:
        return
    if model.geom_size[floor, :2].all():
        model.mat_texrepeat[material] /= model.geom_size[floor, :2]
    for texture in set(model.mat_texid[material]) - {-1}:
        pixels = model.tex(texture).data
        pixels[:] = 160 + pixels // 6


def camera_for(envs: Envs, seconds: float | None) -> Camera:
    if hasattr(envs.first.unwrapped, "ale"):
        return AtariCamera(envs, seconds)
    renderer = getattr(envs.first.unwrapped, "mujoco_renderer", None)
    if renderer and not renderer.viewer:  # one that has drawn already may be the agent's eyes
        return RobotCamera(envs, seconds)
    return Camera(envs, seconds)
