"""From whatever an environment's `render` returns to a picture, also without a screen."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import gymnasium
import numpy as np

from rlcourse.errors import UsageError

_TRIAL = """
import importlib, os, mujoco
context = importlib.import_module("mujoco." + os.environ["MUJOCO_GL"]).GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
"""


@contextmanager
def opengl() -> Iterator[None]:
    """Inside, MuJoCo draws with a backend that works here: the user's, or else the first found."""
    chosen = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = _backend(chosen)
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
        os.environ.update({} if chosen is None else {"MUJOCO_GL": chosen})


@cache
def _backend(chosen: str | None) -> str:
    """Each is tried in a process of its own, because a broken driver ends the process."""
    linux, failures = sys.platform == "linux", []
    screen = not linux or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    for name in [chosen] if chosen else ["glfw"] * bool(screen) + ["egl", "osmesa"] * linux:
        command, variables = [sys.executable, "-P", "-c", _TRIAL], os.environ | {"MUJOCO_GL": name}
        trial = subprocess.run(command, env=variables, capture_output=True, errors="replace")
        if not trial.returncode:
            return name
        said = trial.stderr.strip().rpartition("\n")[2][:200]
        failures.append(f"\n{name}: {said or f'crashed ({trial.returncode})'}")
    advice = "On Debian, Ubuntu or Colab: apt-get update && apt-get install libosmesa6"
    advice = advice if linux else "It needs a desktop session, and a graphics driver."
    if chosen:
        advice = f"You have set MUJOCO_GL={chosen}. Without it, every backend is tried."
    raise UsageError(f"MuJoCo finds no OpenGL to draw with. {advice}{''.join(failures)}")


def frame_of(env: gymnasium.Env) -> np.ndarray | None:
    """The newest picture [height, width, 3], or None if the environment has none just now."""
    drawn = env.render()
    if isinstance(drawn, list | tuple) and (env.render_mode or "").endswith("_list"):
        drawn = next((one for one in reversed(drawn) if one is not None), None)
    elif isinstance(drawn, list | tuple) and drawn and np.ndim(drawn[-1]) == 3:
        drawn = drawn[-1]
    if drawn is None or not (picture := np.asarray(drawn)).size:
        return None
    if picture.shape[2:] == (1,):
        picture = picture[..., 0]
    is_picture = picture.ndim == 2 or (picture.ndim == 3 and picture.shape[2] <= 4)
    if picture.dtype.kind not in "biuf" or not is_picture:
        raise UsageError(
            f"render() must return an array [height, width, 3], not {picture.dtype} of shape "
            f"{picture.shape}."
        )
    if picture.dtype.kind in "bf" and picture.max() <= 1:  # as MinAtar draws
        picture = 255 * picture
    return picture.astype(np.uint8, copy=False)
