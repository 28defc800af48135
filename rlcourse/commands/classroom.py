"""The commands that hand out, open and grade notebooks."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from rlcourse._util.tables import printable
from rlcourse.commands import Report
from rlcourse.config import Setting
from rlcourse.errors import UsageError, unknown

NO_SANDBOX = "This runs the students' code with your rights. It is no sandbox."


def _quoted(folder: Path) -> str:
    """For the user's shell. Windows' cmd knows only double quotes."""
    if sys.platform != "win32":
        return shlex.quote(str(folder))
    return f'"{folder}"' if re.search(r"[^\w.:/\\-]", str(folder)) else str(folder)


def init_command(options: argparse.Namespace) -> Report:
    from rlcourse.classroom.handouts import hand_out  # Jupyter's libraries are slow to import

    folder = Path(options.folder).expanduser()
    kinds = {"exercises": options.exercises, "for_colab": options.colab, "repo": options.repo}
    written, kept, notes = hand_out(folder, **kinds)
    lines = [f"Wrote {len(written)} notebooks to {folder}."]
    if kept:
        lines.append(f"Left {len(kept)} as they were. For fresh copies, choose another folder.")
    usual = f"Open them with: rlcourse lab {_quoted(folder)}"
    upload = "Upload one to Colab, and choose Runtime > Run all."
    upload += " Those that were left work there only if --colab wrote them." * bool(kept)
    return {"text": "\n".join(lines + (notes or [upload if options.colab else usual]))}


def grade_command(options: argparse.Namespace) -> Report:
    from rlcourse.classroom import grading
    from rlcourse.classroom._inbox import Inbox
    from rlcourse.course import NOTEBOOKS

    limit = Setting(low=1, high=1e6, kind=float)
    seconds = None if options.timeout is None else limit.parse("--timeout", options.timeout)
    gigabytes = Setting(low=0.1, high=1e4, kind=float).parse(
        "--memory", vars(options).get("memory", 2)
    )
    if options.lesson is not None and options.lesson not in NOTEBOOKS:
        raise unknown("lesson", options.lesson, NOTEBOOKS)
    out = options.csv and Path(options.csv)
    if out and (out.exists() or not out.parent.is_dir()):
        raise UsageError(f"--csv must name a new file in a folder that exists, and not {out}.")
    with tempfile.TemporaryDirectory() as scratch:
        inbox, status = Inbox(options.places, Path(scratch)), 0
        skipped = [f"Skipped {printable(line)}." for line in inbox.skipped]
        if not inbox.found:
            nothing = f"There is no notebook in {', '.join(options.places)}."
            raise UsageError("\n".join([nothing, *skipped]))
        print(NO_SANDBOX, file=sys.stderr)
        grades = [
            grading.Grade(one.name, error=one.error or "Not graded: interrupted.")
            for one in inbox.found
        ]
        try:
            for index, one in enumerate(tqdm(inbox.found, unit=" notebooks", disable=None)):
                if not one.error:
                    grade = grading.grade(one.file, seconds, options.lesson, gigabytes)
                    grades[index] = replace(grade, file=one.name)
        except KeyboardInterrupt:
            status = 130
    ending = grading.spreadsheet(grades).rstrip("\n")
    if out:
        try:
            out.write_text(f"{ending}\n", encoding="utf-8")
            ending = f"Wrote {out}."
        except OSError as error:
            print(f"rlcourse: Cannot write {out}: {error.strerror}.", file=sys.stderr)
            status = 2
    parts = [grading.table(grades), "\n".join(skipped), ending]
    return {"text": "\n\n".join(filter(None, parts)), "status": status}


def lab_command(options: argparse.Namespace) -> Report:
    from rlcourse.classroom import workplace

    folder = Path(options.folder) if options.folder else workplace.usual_folder()
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. To make it: rlcourse init {_quoted(folder)}")
    command = [sys.executable, "-m", "jupyterlab", *workplace.lab_options(folder)]
    command += options.passed_on
    workplace.explain_restarts()
    sys.stdout.flush()
    if sys.platform != "win32":  # become JupyterLab: it gets the signals, and our memory is freed
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for JupyterLab to answer
    raise SystemExit(subprocess.call(command))
