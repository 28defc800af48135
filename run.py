"""Set up the course's own environment in .venv, then open the lessons or run the tests.

    python run.py lab [options for JupyterLab]
    python run.py test [options for pytest]
    python run.py setup

Needs only Python 3.11 or later. The first run downloads the versions in constraints.txt.
"""

import hashlib
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = ENVIRONMENT / "installed-from.txt"


def wanted_stamp() -> str:
    """Changes when the requirements do, or when the checkout moves."""
    requirements = b"".join((ROOT / n).read_bytes() for n in ("constraints.txt", "pyproject.toml"))
    return hashlib.sha256(requirements + os.fsencode(ROOT)).hexdigest()


def set_up() -> None:
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() == wanted_stamp():
        return
    print("Installing the course into .venv. This takes a few minutes, once.", flush=True)
    usable = PYTHON.exists() and any(PYTHON.parent.glob("pip*"))
    if not usable and subprocess.call([sys.executable, "-m", "venv", str(ENVIRONMENT)]):
        sys.exit("Could not create .venv. On Debian or Ubuntu: sudo apt install python3-venv")
    install = ["install", "--constraint", "constraints.txt", "--editable", ".[render,test]"]
    if subprocess.call([str(PYTHON), "-m", "pip", *install], cwd=ROOT):
        sys.exit("Installing failed: pip says why above. Run the same command to try again.")
    STAMP.write_text(wanted_stamp())


def hand_over(arguments: "list[str]") -> None:
    """Run Python in the environment, as if it were activated, and end when it ends."""
    os.chdir(ROOT)
    os.environ["PATH"] = f"{PYTHON.parent}{os.pathsep}{os.environ.get('PATH', '')}"
    os.environ["JUPYTER_PREFER_ENV_PATH"] = "1"  # our kernel, even if the user has a "python3"
    command = [str(PYTHON), *arguments]
    if os.name == "posix":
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
        hand_over(["-m", "rlcourse", "lab", "notebooks", "--", *options])
    if command == "test":
        # loadscope keeps a notebook's cells together and in order.
        hand_over(["-m", "pytest", "--numprocesses=2", "--dist=loadscope", *options])


if __name__ == "__main__":
    main()
