"""Prints the versions at either end of what evermeans supports, and checks that its upper limits are tested.

Run it with the name of a public function below, and that function's arguments.
"""

import importlib.metadata
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]


def oldest_python() -> str:
    return _lower_bound(PROJECT["requires-python"])


def newest_python() -> str:
    """Return the newest Python that the newest allowed release of Numba says it supports."""
    minors = re.findall(r"Python :: 3\.(\d+)", "\n".join(_newest_release("numba")["classifier"]))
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


def newest_requirement(name: str) -> str:
    """Return a requirement that pins this dependency to the newest release that pyproject.toml allows."""
    return f"{re.split('[<>=!~]', _requirement(name))[0]}=={_newest_release(name)['version']}"


def check_limit(name: str) -> str:
    """Fail unless this dependency's upper limit is the minor release after the one that this Python has installed."""
    requirement = _requirement(name)
    installed = importlib.metadata.version(name)
    major, minor = installed.split(".")[:2]
    limit = f"<{major}.{int(minor) + 1}"
    if limit not in re.findall(r"<[^,;]*", requirement.replace(" ", "")):
        sys.exit(
            f'pyproject.toml has "{requirement}", but the tests run on {name} {installed}. '
            f"Set the upper limit to {limit}, and raise it only when the next release can be installed and tested."
        )
    return f'The tests run on {name} {installed}, of the last series that "{requirement}" allows.'


def _requirement(name: str) -> str:
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    (requirement,) = (line for group in groups for line in group if re.split(r"[^\w.-]", line)[0] == name)
    return requirement


def _newest_release(name: str) -> dict[str, Any]:
    """Return the metadata of the newest release that pyproject.toml allows and the package index offers."""
    dry_run = ["install", "--quiet", "--dry-run", "--no-deps", "--ignore-installed", "--report", "-"]
    report = subprocess.check_output([sys.executable, "-m", "pip", *dry_run, _requirement(name)])
    (release,) = json.loads(report)["install"]
    return release["metadata"]


def _lower_bound(versions: str) -> str:
    if not (bound := re.search(r">=\s*([\w.]+)", versions)):
        sys.exit(f'pyproject.toml: "{versions}" has no lower bound to test. Give it one with >=.')
    return bound[1]


if __name__ == "__main__":
    commands = oldest_python, newest_python, oldest_requirements, newest_requirement, check_limit
    print({command.__name__: command for command in commands}[sys.argv[1]](*sys.argv[2:]))
