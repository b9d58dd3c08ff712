"""Prints the versions at either end of what evermeans supports, as pyproject.toml and Numba's metadata give them."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]


def oldest_python() -> str:
    return _lower_bound(PROJECT["requires-python"])


def newest_python() -> str:
    """Return the newest Python that the latest release of Numba says it supports."""
    dry_run = ["install", "--quiet", "--dry-run", "--no-deps", "--ignore-installed", "--report", "-", "numba"]
    (numba,) = json.loads(subprocess.check_output([sys.executable, "-m", "pip", *dry_run]))["install"]
    minors = re.findall(r"Python :: 3\.(\d+)", "\n".join(numba["metadata"]["classifier"]))
    return f"3.{max(map(int, minors))}"


def oldest_requirements(extras: str) -> str:
    """Return a requirements file that pins each dependency, and those of these extras, to its lower bound."""
    requirements = list(PROJECT["dependencies"])
    for extra in extras.split(","):
        requirements += PROJECT["optional-dependencies"][extra]
    pins = []
    for requirement in requirements:
        versions, semicolon, marker = requirement.partition(";")
        name = re.split("[<>=!~]", versions)[0]
        pins.append(f"{name}=={_lower_bound(versions)}{semicolon}{marker}")
    return "\n".join(pins)


def _lower_bound(versions: str) -> str:
    if not (bound := re.search(r">=\s*([\w.]+)", versions)):
        sys.exit(f'pyproject.toml: "{versions}" has no lower bound to test. Give it one with >=.')
    return bound[1]


if __name__ == "__main__":
    questions = {question.__name__: question for question in (oldest_python, newest_python, oldest_requirements)}
    print(questions[sys.argv[1]](*sys.argv[2:]))
