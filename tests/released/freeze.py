"""Record this checkout as a release: python -m tests.released.freeze NAME."""

import ast
import json
import sys
from importlib import import_module
from pathlib import Path

import nbformat
import numpy as np

import rlcourse
from tests import released
from tests.tasks import small

ROOT = Path(rlcourse.__file__).parent.parent
_FEW = {"demo_episodes": 1}
# By folder: a lesson, a task, and what the call names besides the lesson's quick settings.
CALLS = {
    "reinforce": ("reinforce", "CartPole-v1", {}),
    "a2c": ("a2c", "CartPole-v1", {"target_critic": True}),
    "ppo": ("ppo", "Pendulum-v1", {"minibatch_size": 16}),
    "sil": ("sil", "CartPole-v1", {}),
    "sil_on_ppo": ("sil", "CartPole-v1", {"base": "ppo"}),
    "sac": ("sac", "Pendulum-v1", {"priority_exponent": 0.6}),
    "discrete_sac": ("discrete_sac", "CartPole-v1", {}),
    "bc": ("bc", "Pendulum-v1", _FEW),
    "sqil": ("sqil", "Pendulum-v1", _FEW | {"learn_alpha": True}),
    "sqil_value_network": ("sqil", "Acrobot-v1", _FEW | {"value_network": True, "reward_scale": 3}),
    "dsac": ("dsac", "Acrobot-v1", _FEW | {"actor_on_demonstrations": False}),
    "a3c": ("a3c", "CartPole-v1", {}),
    "a3c_on_sac": (
        "a3c",
        "Pendulum-v1",
        {"base": "sac", "warmup_steps": 100, "batch_size": 16, "buffer_size": 500},
    ),
    "impala": ("impala", "CartPole-v1", {}),
}


def freeze_notebooks(folder):
    for path in ROOT.glob("notebooks/**/*.ipynb"):
        name = path.relative_to(ROOT / "notebooks")
        if not {"exercises", ".ipynb_checkpoints"} & {*name.parts}:
            notebook = nbformat.read(path, 4)
            notebook.cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
            for cell in notebook.cells:
                cell.update(outputs=[], execution_count=None)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            nbformat.write(notebook, folder / name)


def freeze_names(folder):
    """Each module's own functions and classes, and a package's `__all__`."""
    names = {}
    for path in sorted(ROOT.glob("rlcourse/**/*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        if "._" not in module:
            body = ast.parse(path.read_bytes()).body
            own = [node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
            own += getattr(import_module(module), "__all__", [])
            names[module] = " ".join(name for name in own if not name.startswith("_"))
    (folder / "names.json").write_text(json.dumps(names, indent=1) + "\n")


def freeze_run(folder, lesson, env, settings):
    call = {"lesson": lesson, "env": env, "seed": 3} | small(lesson) | settings
    call["total_steps"] *= 4  # so that the schedules are still under way
    started = rlcourse.start(**call, out=folder)
    rlcourse.resume(started, until=call["total_steps"] // 4, progress=False)
    run = rlcourse.load(folder)
    actions = [np.asarray(run.act(seen)).tolist() for seen in released.observations(run)]
    expected = {"call": call, "step": run.step, "actions": actions}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / ".lock").unlink()
    given = released.experience(run)
    np.savez_compressed(folder / "experience.npz", **given)
    code = import_module(f"rlcourse.lessons.{lesson}")
    moves = released.update(lesson, code, rlcourse.load(folder), given)
    np.savez_compressed(folder / "update.npz", **moves)


if __name__ == "__main__":
    (release := Path(released.__file__).parent / sys.argv[1]).mkdir()
    freeze_notebooks(release)
    freeze_names(release)
    for name, call in CALLS.items():
        freeze_run(release / "runs" / name, *call)
