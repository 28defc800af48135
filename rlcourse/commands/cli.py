"""The rlcourse command: its arguments, its output and its exit status."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from rlcourse._util.tables import as_table
from rlcourse.commands import classroom, training
from rlcourse.errors import TrainingStopped, UsageError
from rlcourse.runs.recording import FIRST_START

_ACTIONS = {
    "lab": classroom.lab_command,
    "init": classroom.init_command,
    "grade": classroom.grade_command,
    "train": training.train_command,
    "settings": training.settings_command,
    "sweep": training.sweep_command,
    "resume": training.resume_command,
    "evaluate": training.evaluate_command,
    "record": training.record_command,
    "export": training.export_command,
}


_LISTED = "listed below"
_ANY_LESSON = f"{_LISTED}, or module:name of your own"


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        if _LISTED not in (text := super().format_help()):
            return text
        from rlcourse.course import LESSONS, SPECS  # their pictures are slow to import

        rows = [["", name, SPECS[name].title] for name in LESSONS]
        return f"{text}\nlessons:\n{as_table(rows)}\n"


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="rlcourse", description="Deep reinforcement learning.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, help: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        added.set_defaults(action=_ACTIONS[name], json=False)
        return added

    lab = command("lab", "Open JupyterLab. Options after -- go to JupyterLab.")
    lab.add_argument("folder", nargs="?", metavar="DIR", help="default: your own copy")

    init = command("init", "Copy the lessons into a folder. Nothing is overwritten.")
    init.add_argument("folder", metavar="DIR")
    init.add_argument("--exercises", action="store_true", help="only the exercise edition")
    init.add_argument("--colab", action="store_true", help="notebooks that carry the package")
    init.add_argument("--repo", metavar="URL", help="for Colab, installing from this git address")

    grade = command("grade", f"Check submitted notebooks. {classroom.NO_SANDBOX}")
    grade.add_argument("places", nargs="+", metavar="FILES_OR_DIR", help="zips too")
    grade.add_argument("--csv", metavar="FILE", help="write the CSV to a new file, not the screen")
    grade.add_argument(
        "--timeout", metavar="SECONDS", help="per notebook (60, or 900 for a project)"
    )
    grade.add_argument("--memory", default=2, metavar="GB", help="per notebook (2)")
    grade.add_argument("--lesson", metavar="LESSON", help="default: told by its exercises")

    train = command("train", "Train a lesson's agent, then score it.")
    settings = command("settings", "List a lesson's settings and their values.")
    for each in (train, settings):
        each.add_argument("lesson", metavar="LESSON", help=_ANY_LESSON)
        each.add_argument("--env", metavar="ID", help="the task's id (default: the lesson's own)")
    train.add_argument("--seed", default=0, metavar="N")
    train.add_argument("--out", metavar="DIR", help="save the run in this folder")
    train.add_argument("--resume", action="store_true", help="go on if --out holds this very run")

    many = command("sweep", "Train seeds x settings. Run it again to finish it.")
    many.add_argument("lessons", nargs="+", metavar="LESSON", help=_ANY_LESSON)
    many.add_argument("--env", metavar="ID", help="default: the first lesson's task")
    many.add_argument("--out", required=True, metavar="DIR", help="gets the runs and the results")
    many.add_argument("--seeds", default=5, metavar="N", help="how many (default: 5)")
    many.add_argument("--first-seed", default=0, metavar="N")
    many.add_argument("--vary", action="extend", nargs="+", default=[], metavar="KEY=A,B,C")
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
            help="keywords for the task, as in is_slippery=false",
        )
        each.add_argument(
            "--mask-actions",
            dest="set",
            action="append_const",
            const="mask_actions=true",
            default=[],
            help="take only the actions that info['action_mask'] allows",
        )

    again = command("resume", "Go on training a saved run.")
    evaluate = command("evaluate", "Score a saved run on Gymnasium's own task.")
    recorder = command("record", "Write a saved run's episodes as demonstrations.")
    export = command("export", "Write a saved run's greedy policy as an ONNX file.")
    for each in (again, evaluate, recorder, export):
        each.add_argument("folder", metavar="DIR")
        each.add_argument("--env", metavar="ID", help="the task, if it needs a module imported")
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
            help="change settings; rlcourse settings LESSON lists them",
        )
    for each in (train, again, evaluate):
        each.add_argument("--json", action="store_true", help="print the result as one JSON object")
    return parser


def _warning_line(message: Warning | str, *_: object, **__: object) -> str:
    return f"rlcourse: warning: {message}\n"


def main(arguments: Sequence[str] | None = None) -> int:
    """Exit status: 0, 1 for a run or worker that failed, 2 for bad input, 130 if interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every letter
        sys.stdout.reconfigure(errors="backslashreplace")
    words = list(sys.argv[1:] if arguments is None else arguments)
    split = words.index("--") if words[:1] == ["lab"] and "--" in words else len(words)
    options = _parser().parse_args(words[:split], argparse.Namespace(passed_on=words[split + 1 :]))
    if any(":" in str(vars(options).get(name)) for name in ("env", "lesson", "lessons")):
        sys.path.append(str(Path.cwd()))  # module:name may name a file in this folder
    warnings.formatwarning = _warning_line
    try:
        with redirect_stdout(sys.stderr):  # a task that prints must not spoil the JSON
            report = options.action(options)
    except (UsageError, TrainingStopped) as error:
        print(f"rlcourse: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        return 130
    text, status = report.pop("text"), report.pop("status", 0)
    print(json.dumps(report) if options.json else text)
    return status
