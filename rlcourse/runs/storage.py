"""The folder that holds a saved run. docs/saved-runs.md describes the format.

Only JSON and plain arrays are read, so loading never runs code from the folder.
"""

import json
import platform
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import gymnasium
import numpy as np
import torch

from rlcourse._util.files import as_csv, replacing, unless_held
from rlcourse.envs.keywords import as_json, from_json
from rlcourse.errors import UsageError
from rlcourse.runs.history import History, Table

FORMAT = 1
SETTINGS, CHECKPOINT = "settings.json", "checkpoint.npz"
BEST = "best.npz"  # the checkpoint of the best evaluation
ADAPTER = "adapter"  # a folder for from_pretrained, if a real language model was trained
_FILES = (SETTINGS, CHECKPOINT, "metrics.csv", "episodes.csv", "evaluations.csv", BEST, ADAPTER)
_OPTIONAL = ("origin", "extras", "task")
_FIELDS = {"lesson": str, "env": str | None, "seed": int, "settings": dict, "changes": list}
_DAMAGE: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)
_DAMAGE += (OSError, EOFError, KeyError, TypeError, ValueError, RuntimeError, SyntaxError)
_CHANGE = {"step": int, "from": dict, "to": dict}


@dataclass(frozen=True, kw_only=True)
class Saved:
    """Everything in a run's folder."""

    lesson: str
    env: str | None  # None if the task was a callable
    seed: int
    settings: dict[str, Any]
    changes: list[dict[str, Any]]
    spaces: dict[str, Any]
    agent: dict[str, np.ndarray]
    history: History
    stamp: str  # tells one save from another
    # Runs saved by the first release lack the rest.
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] = field(default_factory=dict)  # fingerprints of its lesson and task
    acts: dict[str, np.ndarray] = field(default_factory=dict)  # and of the agent
    extras: dict[str, Any] = field(default_factory=dict)  # a learner's own data on the agent
    task: dict[str, Any] = field(default_factory=dict)  # a task that is data, such as pairs


def first_settings(settings: dict[str, Any], changes: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings as they were before the changes."""
    return settings | {k: v for change in reversed(changes) for k, v in change["from"].items()}


def _info(folder: Path) -> dict[str, Any]:
    """The checkpoint's description of itself. Empty if there is none that can be read."""
    try:
        with (folder / CHECKPOINT).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(json.loads(archive["info"].item()))
    except _DAMAGE:
        return {}


def saved_step(folder: Path) -> int | None:
    """The step of the folder's checkpoint, if it has one that can be read."""
    return _info(folder).get("step")


def saved_stamp(folder: Path) -> str | None:
    return _info(folder).get("stamp")


def has_begun(folder: Path) -> bool:
    """Whether the folder holds anything of a run that has taken a step, or that is damaged."""
    return any((folder / name).exists() for name in _FILES) and saved_step(folder) != 0


def refuse_if_replaced(folder: Path, stamps: set[str]) -> None:
    info = _info(folder)
    if info and info.get("stamp") not in stamps:
        raise UsageError(
            f"Another run has saved to {folder} since this one did, and will not be overwritten. "
            "Load that one, or keep this one elsewhere with run.save('another folder')."
        )


def refuse_to_overwrite(folder: Path) -> None:
    """A run that never took a step may be replaced, so that a failed start can be tried again."""
    if has_begun(folder):
        taken = next(name for name in _FILES if (folder / name).exists())
        raise UsageError(
            f"{folder} already holds {taken}, which will not be overwritten. Choose another "
            f"folder, or go on with that run: add resume=True (--resume), or type: "
            f"rlcourse resume {folder}"
        )


def write(folder: Path, saved: Saved) -> None:
    """Each file is replaced atomically, and the checkpoint alone holds all that was learned."""
    versions = {"python": platform.python_version(), "rlcourse": version("rlcourse")}
    versions |= {module.__name__: str(module.__version__) for module in (torch, gymnasium, np)}
    settings = {"format": FORMAT, **{name: getattr(saved, name) for name in _FIELDS}}
    settings |= {"env_kwargs": as_json(saved.env_kwargs)} if saved.env_kwargs else {}
    text = json.dumps({**settings, "versions": versions}, indent=2) + "\n"
    writers: dict[str, Callable[[IO[bytes]], Any]] = {
        SETTINGS: lambda file: file.write(text.encode()),
        **{f"{title}.csv": partial(_write_csv, table) for title, table in _tables(saved).items()},
        CHECKPOINT: lambda file: write_checkpoint(file, saved),
    }
    # A kill between two files may leave the tables ahead of the checkpoint, which resuming mends,
    # but never behind a finished run. The very first checkpoint marks the folder as ours.
    first = [] if (folder / CHECKPOINT).exists() else [CHECKPOINT]
    with explained(folder):
        for name in dict.fromkeys([*first, *writers]):
            with unless_held(folder / name), replacing(folder / name) as file:
                writers[name](file)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot save the run in {folder}: {error.strerror or error}.") from None


def _tables(saved: Saved) -> dict[str, Table]:
    history = saved.history
    evaluated = {"evaluations": history.evaluations} if history.evaluations.rows else {}
    return {"metrics": history.metrics, "episodes": history.episodes, **evaluated}


def write_checkpoint(file: IO[bytes], saved: Saved) -> None:
    arrays: dict[str, Any] = {f"agent/{name}": values for name, values in saved.agent.items()}
    info = {"format": FORMAT, "step": int(saved.agent["step"]), "stamp": saved.stamp}
    arrays["info"] = np.array(json.dumps({**info, "spaces": saved.spaces}))
    arrays |= {f"acts/{name}": values for name, values in saved.acts.items()}
    for name in _OPTIONAL:
        arrays[name] = np.frombuffer(json.dumps(getattr(saved, name)).encode(), np.uint8)
    for title, table in _tables(saved).items():
        arrays |= {f"{title}/{name}": values for name, values in table.items()}
    np.savez(file, **arrays)


def _write_csv(table: Table, file: IO[bytes]) -> None:
    file.write(as_csv([table]).encode())
    line = ",".join(["%.10g"] * len(table)) + "\n"
    for block in table.blocks(10_000):  # so that the text is never in memory all at once
        text = (line * len(block)) % tuple(block.ravel().tolist())
        file.write(text.replace("nan", "").encode())


def read(folder: Path, best: bool = False) -> Saved:
    settings = read_settings(folder)
    if best and not (folder / BEST).exists():
        raise UsageError(
            f"The run in {folder} has no evaluations, so there is no best agent. Leave out best, "
            "or train with eval_every."
        )
    with _checkpoint(folder, BEST if best else CHECKPOINT) as (archive, info):
        fields = {name: settings[name] for name in (*_FIELDS, "env_kwargs")}
        if best:  # as it was then
            later = [one for one in settings["changes"] if one["step"] >= info["step"]]
            fields["settings"] = first_settings(settings["settings"], later)
            fields["changes"] = [one for one in settings["changes"] if one not in later]
        fields |= {"spaces": dict(info["spaces"]), "stamp": info["stamp"]}
        fields |= {name: _json(archive, name) for name in _OPTIONAL}
        fields["acts"] = _group(archive, "acts")
        return Saved(**fields, agent=_group(archive, "agent"), history=_history(archive))


def read_origin(folder: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What made the run: its `origin`, and its demonstrations' columns."""
    with _checkpoint(folder) as (archive, _):
        return _json(archive, "origin"), _group(archive, "agent", "demonstrations.")


def _json(archive: Any, name: str) -> dict[str, Any]:
    return dict(json.loads(archive[name].tobytes())) if name in archive.files else {}


def read_history(folder: Path, name: str = CHECKPOINT) -> History:
    with _checkpoint(folder, name) as (archive, _):
        return _history(archive)


@contextmanager
def _checkpoint(folder: Path, name: str = CHECKPOINT) -> Iterator[tuple[Any, dict[str, Any]]]:
    path = _present(folder, name)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            info = json.loads(archive["info"].item())
            _check_format(path, info["format"])
            assert archive.zip is not None
            for entry in archive.zip.infolist():
                archive.zip.open(entry).close()  # an array with a damaged name would go unread
            yield archive, info
    except UsageError:
        raise
    except _DAMAGE as error:
        raise UsageError(f"{path} is damaged or is not a checkpoint: {error}") from None


def _present(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise UsageError(f"{folder} is not a saved run: it has no {name}.")
    return folder / name


def _group(archive: Any, title: str, part: str = "") -> dict[str, np.ndarray]:
    start = f"{title}/{part}"
    return {key.removeprefix(start): archive[key] for key in archive.files if key.startswith(start)}


def _history(archive: Any) -> History:
    history = History()
    history.metrics = Table(_group(archive, "metrics"))
    history.episodes = Table(_group(archive, "episodes"))
    history.evaluations = Table(_group(archive, "evaluations") or history.evaluations)
    if "seconds" not in history.metrics or not History().episodes.keys() <= set(history.episodes):
        raise ValueError("its history is missing")
    return history


def read_settings(folder: Path) -> dict[str, Any]:
    path = _present(folder, SETTINGS)
    try:
        settings = json.loads(path.read_bytes())  # as bytes, so a byte-order mark is understood
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not readable JSON: {error}") from None
    _check_format(path, settings.get("format") if isinstance(settings, dict) else None)
    settings["env_kwargs"] = from_json(settings.get("env_kwargs", {}))
    for name, kind in {**_FIELDS, "env_kwargs": dict}.items():
        if name not in settings or not isinstance(settings[name], kind):
            raise UsageError(f"{path} is damaged: {name!r} is missing or of the wrong type.")
    for change in settings["changes"]:
        if not isinstance(change, dict) or {k: type(v) for k, v in change.items()} != _CHANGE:
            raise UsageError(f"{path} is damaged: 'changes' holds {change!r}.")
    return settings


def _check_format(path: Path, number: object) -> None:
    if not isinstance(number, int) or number < 1:
        raise UsageError(f"{path} is damaged: it has no format number.")
    if number > FORMAT:
        raise UsageError(
            f"{path} has format {number}, and this rlcourse reads up to {FORMAT}. Update rlcourse."
        )
