"""The commands that train, score and record agents."""

import argparse
import ast
import json
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcourse._util.files import folder_name, new_folder
from rlcourse.commands import ANY_LESSON, AddCommand, Report
from rlcourse.errors import UsageError
from rlcourse.runs import unused_settings
from rlcourse.runs.api import resume, start
from rlcourse.runs.kinds import kind_of
from rlcourse.runs.loading import load
from rlcourse.runs.recording import FIRST_START, record
from rlcourse.runs.registry import default_task, find_lesson
from rlcourse.runs.run import SEED, Run
from rlcourse.sweeps.grid import SEEDS, sweep
from rlcourse.sweeps.tasks import is_of_task

_SEEDS_USAGE = "For seeds 5, 6 and 7, write --seeds 3 --first-seed 5."


def add_commands(command: AddCommand) -> None:
    train = command("train", train_command, "Train a lesson's agent, then score it.")
    settings = command("settings", settings_command, "List a lesson's hyperparameters and values.")
    for each in (train, settings):
        each.add_argument("lesson", metavar="LESSON", help=ANY_LESSON)
        each.add_argument("--env", metavar="ID", help="an environment's id (default: the lesson's)")
    train.add_argument("--seed", default=0, metavar="N")
    train.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one in runs)")
    train.add_argument("--resume", action="store_true", help="go on if --out holds this very run")

    many = command("sweep", sweep_command, "Train a grid on several seeds. Run it again to finish.")
    many.add_argument("lessons", nargs="+", metavar="LESSON", help=ANY_LESSON)
    many.add_argument("--env", metavar="ID", help="default: the first lesson's environment")
    many.add_argument("--out", required=True, metavar="DIR", help="gets the runs and the results")
    many.add_argument("--seeds", default=5, metavar="N", help="how many (default: 5)")
    many.add_argument("--first-seed", default=0, metavar="N")
    many.add_argument(
        "--vary",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=A,B,C",
        help="KEY is a hyperparameter, env, or env_kwargs.NAME",
    )
    many.add_argument(
        "--table", choices=("markdown", "latex"), help="print only the table, as this"
    )
    many.add_argument("--jobs", metavar="N", help="runs at a time (default: one per core)")
    many.add_argument("--on", default="processes", help="processes, ray or inline")
    many.add_argument("--ray-address", default="", metavar="HOST:PORT")
    for each in (train, many):
        each.add_argument("--demos", metavar="FILE_OR_ID", help="an .npz, or a Minari dataset")
        each.add_argument(
            "--env-kwargs",
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY=VALUE",
            help="keywords for the environment, as in is_slippery=false",
        )
        each.add_argument(
            "--mask-actions",
            dest="set",
            action="append_const",
            const="mask_actions=true",
            default=[],
            help="take only the actions that info['action_mask'] allows",
        )

    again = command("resume", resume_command, "Go on training a saved run.")
    evaluate = command("evaluate", evaluate_command, "Score a saved run on its environment.")
    recorder = command("record", record_command, "Write a saved run's episodes as demonstrations.")
    export = command("export", export_command, "Write a saved run's greedy policy as an ONNX file.")
    for each in (again, evaluate, recorder, export):
        each.add_argument("folder", metavar="DIR")
        each.add_argument("--env", metavar="ID", help="the environment, if it needs a module")
        each.add_argument("--lesson", metavar="MODULE:NAME", help="your own code, if it had that")
    for each in (evaluate, recorder, export):
        each.add_argument("--best", action="store_true", help="the agent of the best evaluation")
    export.add_argument("--out", required=True, metavar="FILE", help="an .onnx file")
    evaluate.add_argument("--episodes", default=20, metavar="N")
    evaluate.add_argument("--gif", metavar="FILE", help="also write one episode as an animation")
    recorder.add_argument("--episodes", required=True, metavar="N")
    recorder.add_argument("--out", required=True, metavar="FILE", help="a new .npz file")
    recorder.add_argument("--seed", default=FIRST_START, metavar="N", help="of the first start")
    for each in (evaluate, recorder):
        each.add_argument("--sample", action="store_true", help="draw actions (default: greedy)")

    for each in (train, again, many):
        each.add_argument("--tensorboard", action="store_true", help="also write its event files")
        each.add_argument(
            "--eval-every",
            dest="set",
            action="append",
            type="eval_every={}".format,
            default=[],
            metavar="N",
            help="evaluate every N steps, and keep the best agent",
        )
    for each in (train, again, many, settings):
        each.add_argument(
            "--set",
            action="extend",
            nargs="+",
            default=[],
            metavar="KEY=VALUE",
            help="change hyperparameters; rlcourse settings LESSON lists them",
        )
    for each in (train, again, evaluate):
        each.add_argument("--json", action="store_true", help="print the result as one JSON object")


def _assignments(
    pairs: Sequence[str], *, sweeping: bool = False, lists: bool = False
) -> dict[str, Any]:
    usage = "--set takes KEY=VALUE, as in learning_rate=3e-4"
    if lists:
        usage = "--vary takes KEY=A,B without spaces, and each key once, as in gamma=0.9,0.99"
    settings = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or (lists and name in settings):
            raise UsageError(f"{usage}, not {pair!r}.")
        if name == "seed" and sweeping:
            raise UsageError(f"A sweep sets the seed itself. {_SEEDS_USAGE}")
        if name == "demos" and lists:
            raise UsageError("A sweep has one set of demos. Make a sweep for each, with --demos.")
        if name in ("seed", "out", "demos") or (name == "env" and not lists):
            raise UsageError(f"{name} is not a hyperparameter. Write --{name} {value}.")
        settings[name] = value
    return settings


def _keywords(pairs: Sequence[str]) -> dict[str, Any] | None:
    keywords: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or not name.strip().isidentifier():
            raise UsageError(
                f"--env-kwargs takes KEY=VALUE, as in is_slippery=false, not {pair!r}."
            )
        keywords[name.strip()] = _value(text.strip())
    return keywords or None


def _value(text: str) -> Any:
    """As JSON or Python would read it, or else the text itself."""
    if re.fullmatch(r"[-+]?\d+(,\d+)+", text):
        raise UsageError(f"Is {text} one number or several? Write 0.5, 10_000 or [1,2].")
    with suppress(ValueError):
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    with suppress(ValueError, SyntaxError):
        return text if text[:2].lower() == "0x" else ast.literal_eval(text)
    if text.startswith(("[", "{", "(")):
        raise UsageError(f"Cannot read {text}. Put it in quotes, as JSON: 'key={{\"a\": [1, 2]}}'.")
    return text


def _task_values(name: str, text: str) -> list[Any]:
    """Ids or keywords' values with commas between them, or one list in brackets."""
    if name != "env" and text.startswith("[") and isinstance(listed := _value(text), list):
        return listed
    if name == "env_kwargs" or any(bracket in text for bracket in "[({"):
        raise UsageError(
            "Write --vary env_kwargs.NAME=A,B. Values that hold commas go into one list, as in "
            "'env_kwargs.goal=[[0,1],[2,3]]'."
        )
    if re.search(r"\d,0\d|(^|,)[-+]?0,\d\d+(,|$)", text):
        raise UsageError(f"Is a comma in {name}={text} part of a number? If not, write [{text}].")
    return [part.strip() if name == "env" else _value(part.strip()) for part in text.split(",")]


def _saved(options: argparse.Namespace, **more: Any) -> Run:
    best = getattr(options, "best", False)
    return load(options.folder, env=options.env, lesson=options.lesson, best=best, **more)


def train_command(options: argparse.Namespace) -> Report:
    settings = _assignments(options.set)
    find_lesson(options.lesson).Config.refuse_unknown(settings)  # such as `start`'s own arguments
    given = {name: getattr(options, name) for name in ("env", "seed", "out", "demos", "resume")}
    given["env_kwargs"] = _keywords(options.env_kwargs)
    run = start(options.lesson, **given, **settings)
    if not run.folder:
        folder = new_folder(f"runs/{folder_name(f'{run.config.lesson}-{run.task}')}")
        run.saver.keep_in(folder)
        print(f"Saving the run in {folder}.", file=sys.stderr)
    return _finish(run, options)


def resume_command(options: argparse.Namespace) -> Report:
    settings = _assignments(options.set)
    run = _saved(options, device=settings.pop("device", None))
    run.configure(**settings)
    if run.step >= run.config.total_steps:
        print("The run has reached total_steps. To go on: --set total_steps=N", file=sys.stderr)
    return _finish(run, options)


def _finish(run: Run, options: argparse.Namespace) -> Report:
    if options.tensorboard:
        run.saver.log_to_tensorboard()
    if resume(run).interrupted:
        raise KeyboardInterrupt
    return _report(run, 20, run.config.eval_greedy)


def evaluate_command(options: argparse.Namespace) -> Report:
    if options.gif and Path(options.gif).suffix.lower() != ".gif":
        raise UsageError(f"The name after --gif must end in .gif, and {options.gif} does not.")
    if options.gif and not Path(options.gif).parent.is_dir():
        raise UsageError(f"There is no folder {Path(options.gif).parent} to write the GIF in.")
    run = _saved(options)
    greedy = run.config.eval_greedy and not options.sample
    report = _report(run, options.episodes, greedy)
    if options.gif:
        from rlcourse.display import replay  # plotting is slow to import

        replay(run, greedy=greedy).save(options.gif)
    return report


def record_command(options: argparse.Namespace) -> Report:
    run = _saved(options)
    arrays = record(
        run,
        episodes=options.episodes,
        out=options.out,
        seed=options.seed,
        greedy=not options.sample,
    )
    episodes = int((arrays["terminations"] | arrays["truncations"]).sum())
    return {
        "text": f"Wrote {options.out}. Episodes of {run.task}: {episodes}, "
        f"steps: {len(arrays['actions']):,}, mean return: {arrays['rewards'].sum() / episodes:.1f}."
    }


def export_command(options: argparse.Namespace) -> Report:
    _saved(options).export(options.out)
    return {"text": f"Wrote {options.out}."}


def _report(run: Run, episodes: Any, greedy: bool) -> Report:
    score = run.evaluate(episodes, greedy=greedy)
    return {
        "lesson": run.config.lesson,
        "env": run.task,
        "seed": run.seed,
        "folder": run.folder and str(run.folder),
        "steps": run.step,
        "seconds": round(run.history.seconds, 3),
        "episodes": len(score.returns),
        "mean_return": score.mean,
        "std_return": score.std,
        "cut_off": score.cut_off,
        **({"scored": score.scored} if score.scored else {}),
        **({} if score.successes is None else {"success_rate": score.success_rate}),
        "text": f"{run.config.lesson} on {run.task} after {run.step:,} steps"
        f"{'' if greedy else ', sampling'}: {score}",
    }


def settings_command(options: argparse.Namespace) -> Report:
    kind = find_lesson(options.lesson).Config
    task = options.env or default_task(kind)
    kind_of(kind).refuse_unknown(kind, task)  # or a misspelt one would seem to have no preset
    config = kind.for_task(task, **(settings := _assignments(options.set)))
    unused_settings.refuse_on_any_task(config, task, settings)
    source = "its preset" if kind.preset_for(task) else "no preset, so these are the defaults"
    lines = [f"{kind.lesson} on {task} ({source}):"]
    for name, setting in kind.settings().items():
        if name not in config.idle_settings():
            assignment = f"{name}={getattr(config, name)}"
            lines.append(f"  {assignment:<29} {setting.help} [{setting.allowed}]")
    return {"text": "\n".join(lines)}


def sweep_command(options: argparse.Namespace) -> Report:
    settings = _assignments(options.set, sweeping=True)
    lists = _assignments(options.vary, sweeping=True, lists=True)
    if "," in str(options.seeds):
        raise UsageError(f"--seeds takes how many, not a list. {_SEEDS_USAGE}")
    of_task = {name: _task_values(name, lists.pop(name)) for name in [*lists] if is_of_task(name)}
    for lesson in options.lessons:
        kind = find_lesson(lesson).Config
        kind.refuse_unknown(settings | lists)
        vary = {name: kind.settings()[name].parse_list(name, text) for name, text in lists.items()}
    if "ray_address" in settings:
        raise UsageError("A sweep's cluster is named with --ray-address.")
    first = SEED.parse("--first-seed", options.first_seed)
    seeds = range(first, first + SEEDS.parse("--seeds", options.seeds))
    given = {name: getattr(options, name) for name in ("out", "jobs", "on", "ray_address", "demos")}
    given |= {"seeds": seeds, "vary": of_task | vary, "tensorboard": options.tensorboard}
    given["env_kwargs"] = _keywords(options.env_kwargs)
    try:
        result = sweep(options.lessons, options.env, **given, **settings)
    except KeyboardInterrupt:
        print("Interrupted. The same command goes on from each run's last save.", file=sys.stderr)
        raise
    written = "results.csv and results.png" if result.scores else "their errors and results.csv"
    text = f"{result}\nThe runs, {written} are in {options.out}."
    if options.table:
        text = result.to_latex() if options.table == "latex" else result.to_markdown()
    return {"text": text, "status": int(bool(result.failures))}
