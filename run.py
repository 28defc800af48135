"""Set up the course's own environment in .venv, then open the lessons or run the tests.

    python run.py lab [options for JupyterLab]
    python run.py test [--all | --recent] [files, and options for pytest]
    python run.py setup

`test` runs the package's tests and three lessons. --all adds the other lessons and the slow tests.
--recent does too, but leaves out the electives that have not changed lately.
Needs only Python 3.11 or later. The first run downloads the versions in constraints.txt.
"""

import hashlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = ENVIRONMENT / "installed-from.txt"
UNFINISHED = "unfinished"  # the stamp of an environment that we made, until it is installed
LONGEST_ROOT = 67  # characters: PyTorch's file names take the rest of Windows' 259
NEEDS = (
    "PyTorch is made for 64-bit Linux, Windows on x86-64, and Macs with Apple silicon. On those, "
    "run this with Python 3.11 to 3.14. On an Intel Mac or any other machine, use Colab: see "
    "docs/platforms.md."
)


def wanted_stamp() -> str:
    """Changes when the requirements do, or when the checkout moves."""
    requirements = b"".join((ROOT / n).read_bytes() for n in ("constraints.txt", "pyproject.toml"))
    return hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()


def set_up() -> None:
    stamp = STAMP.read_text(encoding="utf-8") if STAMP.exists() else ""
    if PYTHON.exists() and stamp == wanted_stamp():
        return
    print("Installing the course into .venv. This takes a few minutes, once.", flush=True)
    # After a failure we start afresh, since this may be another Python.
    afresh = stamp == UNFINISHED and Path(sys.prefix).resolve() != ENVIRONMENT.resolve()
    ours = afresh or not ENVIRONMENT.exists()
    if ours or not (PYTHON.exists() and any(PYTHON.parent.glob("pip*"))):
        venv = [sys.executable, "-m", "venv", *["--clear"] * afresh, str(ENVIRONMENT)]
        failed = subprocess.call(venv)
        if ours and ENVIRONMENT.is_dir():
            STAMP.write_text(UNFINISHED, encoding="utf-8")
        if failed:
            sys.exit("Could not create .venv. On Debian or Ubuntu: sudo apt install python3-venv")
    if problem := install():
        if sys.platform == "win32" and len(str(ROOT)) > LONGEST_ROOT:
            problem += (
                "\nThis folder's path may be too long for PyTorch's file names. Move it to one of "
                f"at most {LONGEST_ROOT} characters, or turn on long paths in Windows."
            )
        if not ours:
            problem += "\nTo start afresh, or with another Python, delete .venv first."
        sys.exit(problem)
    STAMP.write_text(wanted_stamp(), encoding="utf-8")


def install() -> str:
    """What went wrong, if anything. The ranges serve only where the tested PyTorch is not made."""
    pip, course = [str(PYTHON), "-m", "pip"], ["--editable", ".[render,test]"]
    if not subprocess.call([*pip, "install", "--constraint", "constraints.txt", *course], cwd=ROOT):
        return ""
    failed = "Installing failed: pip says why above."
    listing = subprocess.run([*pip, "index", "versions", "torch"], capture_output=True).stdout
    offered = re.findall(rb"\d+\.\d+\.\d+", b"".join(re.findall(rb"versions:.*", listing)))
    tested = re.findall(rb"(?m)^torch==([\d.]+)", (ROOT / "constraints.txt").read_bytes())[0]
    if tested in offered:
        return f"{failed} Run the same command to try again."
    if not offered:
        return f"{failed} If the network works, there is no PyTorch for this Python.\n{NEEDS}"
    print("The tested PyTorch is not made for this Python. Trying untested versions.", flush=True)
    return f"{failed}\n{NEEDS}" if subprocess.call([*pip, "install", *course], cwd=ROOT) else ""


def hand_over(arguments: "list[str]") -> None:
    """Run Python in the environment, as if it were activated, and end when it ends."""
    os.chdir(ROOT)
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # our kernel, even if the user has a "python3"
    command = [str(PYTHON), *arguments]
    if sys.platform != "win32":
        os.execv(command[0], command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the child to answer
    sys.exit(subprocess.call(command))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file must explain itself to an old Python
        sys.exit(f"The course needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    command, *options = sys.argv[1:] or [""]
    if command not in ("lab", "test", "setup"):
        print(__doc__)
        sys.exit(0 if command in ("-h", "--help") else 2)
    set_up()
    if command == "lab":
        hand_over(["-m", "rlcourse", "lab", "--", *options])
    if command == "test":
        # loadscope keeps a notebook's cells together and in order. conftest.py orders the files.
        sharing = ["--numprocesses=2", "--dist=loadscope", "--no-loadscope-reorder"]
        hand_over(["-m", "pytest", *sharing, *options])


if __name__ == "__main__":
    main()
