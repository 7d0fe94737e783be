"""Sets up .venv in this checkout, then opens the window on the sample or runs the tests.

python packaging/start.py
python packaging/start.py test [PYTEST ARGUMENT...]
python packaging/start.py install
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV_DIRECTORY = ROOT / ".venv"
SCRIPTS_DIRECTORY = VENV_DIRECTORY / ("Scripts" if os.name == "nt" else "bin")
CONSTRAINTS_FILE = ROOT / "packaging" / "constraints.txt"
MIN_PYTHON_VERSION = (3, 15)  # This file uses older syntax, so that it can report an older Python.
QT_CHECK = "import sys, bix_studio.ui.platform_check as qt; sys.exit(qt.find_platform_problem())"


def run_program(program: str, *arguments: object) -> None:
    """Run a program of the virtual environment, and exit with its code if it fails."""
    exit_code = subprocess.call([SCRIPTS_DIRECTORY / program, *map(str, arguments)], cwd=ROOT)
    if exit_code:
        sys.exit(exit_code)


def install_packages(group_name: str, *pip_arguments: str) -> None:
    """Run pip, unless `group_name` was installed with the current dependencies."""
    marker_file = VENV_DIRECTORY / f"{group_name}.installed"
    dependencies = CONSTRAINTS_FILE.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    if marker_file.exists() and marker_file.read_bytes() == dependencies:
        return
    if not VENV_DIRECTORY.exists():
        venv.create(VENV_DIRECTORY, with_pip=True)
    print(f"Installing into {VENV_DIRECTORY}: {pip_arguments[-1]}", flush=True)
    options = ["-q", "--disable-pip-version-check", "-c", CONSTRAINTS_FILE]
    run_program("python", "-m", "pip", "install", *options, *pip_arguments)
    marker_file.write_bytes(dependencies)


def install_for_development() -> None:
    """Install the project with its test and lint dependencies."""
    install_packages("development", "-e", ".[test,lint]")


def run_tests(pytest_arguments: list[str]) -> None:
    """Run pytest. Outside CI, the GUI tests are skipped if Qt cannot start."""
    install_for_development()
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen"}
    if subprocess.call([SCRIPTS_DIRECTORY / "python", "-c", QT_CHECK], env=environment):
        if os.environ.get("CI"):
            sys.exit(1)
        print("The GUI tests are skipped for that reason.", flush=True)
        pytest_arguments += ["-p", "no:pytest-qt", "--ignore=tests/gui"]
        pytest_arguments += ["-W", "ignore:Unknown config"]
    run_program("python", "-m", "pytest", "-n", "auto", "--maxprocesses", "4", *pytest_arguments)


def open_window() -> None:
    """Install the project and start the GUI."""
    install_packages("app", "-e", ".")
    run_program("bix-studio")


if __name__ == "__main__":
    if sys.version_info < MIN_PYTHON_VERSION:
        sys.exit("BIX Studio requires Python 3.15 or later.")
    command, *command_arguments = sys.argv[1:] or [""]
    if command == "test":
        run_tests(command_arguments)
    elif command == "install":
        install_for_development()
    elif command:
        sys.exit(__doc__)
    else:
        open_window()
