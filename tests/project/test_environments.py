"""Awkward cache folders, other releases of Numba and Ray, and the built package."""

import runpy
import shutil
import sys
import tarfile
import zipfile
from types import ModuleType
from unittest.mock import Mock

import pytest

from evermeans import ShardError
from evermeans.distributed.session import connect

from support.interpreter import ROOT, python

FIT = """
from evermeans import StreamingKMeans
print(sorted(StreamingKMeans(2).fit([[0], [2], [10], [12]]).cluster_centers_[:, 0].tolist()))
"""
ONE_KERNEL = """
import numpy as np
from evermeans.kernels.sums import value_range
print(value_range.value_range(np.array([3.0])).largest, sum(value_range._value_range.stats.cache_hits.values()))
"""
RENAME_DISPATCHERS_CACHE = """
for member in vars(numba.core.dispatcher.Dispatcher).values():
    if code := getattr(function := getattr(member, "fget", member), "__code__", None):
        function.__code__ = code.replace(co_names=tuple("_moved" if n == "_cache" else n for n in code.co_names))
"""
NUMBA_WITHOUT = {
    # Numba's own `ccallback` imports this name late, so it is loaded while the name is still there.
    "FunctionCache": "import numba.core.ccallback; del numba.core.caching.FunctionCache",
    "_load_overload": "del numba.core.caching.Cache._load_overload",
    "_cache": RENAME_DISPATCHERS_CACHE,
    "rtsys": "del numba.core.runtime.rtsys",
}


@pytest.mark.slow
def test_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # no folder can be made under a file, even by root
    nowhere = str(tmp_path / "file" / "cache")
    assert python("-c", FIT, HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR=nowhere) == "[1.0, 11.0]"


@pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")
def test_the_cache_lies_outside_the_install_and_mends_itself(tmp_path):
    def hits():
        return python("-c", ONE_KERNEL, XDG_CACHE_HOME=str(tmp_path), NUMBA_CACHE_DIR="")

    assert [hits(), hits()] == ["3.0 0", "3.0 1"]
    for pattern in "*.nbc", "*.nbi":
        (cached,) = tmp_path.rglob(pattern)
        cached.write_bytes(cached.read_bytes()[:40])
        assert [hits(), hits()] == ["3.0 0", "3.0 1"]


def test_an_edit_in_any_folder_of_the_kernels_gives_another_cache(tmp_path):
    for folder, package in ("engine", "evermeans"), ("kernels", "evermeans/kernels"):
        shutil.copytree(ROOT / folder, tmp_path / package)
    program = "from evermeans.kernels.runtime import jit; print(jit._cache_folder())"
    settings = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    folders = {python("-c", program, **settings), python("-c", program, **settings)}
    for source in "distance.py", "nearest/verify.py":
        with (tmp_path / "evermeans" / "kernels" / source).open("a") as file:
            file.write("# edited\n")
        folders.add(python("-c", program, **settings))
    assert len(folders) == 3


@pytest.mark.parametrize("name", NUMBA_WITHOUT)
def test_kernels_compile_without_a_cache_when_a_private_name_of_numba_is_gone(name, tmp_path):
    program = f"import numba\n{NUMBA_WITHOUT[name]}\n{ONE_KERNEL}"
    assert python("-c", program, NUMBA_CACHE_DIR=str(tmp_path)) == "3.0 0"
    assert not list(tmp_path.iterdir())


@pytest.fixture
def mock_ray(monkeypatch):
    """Stand in for Ray, with the private names that keep it off the network and an `init` that starts nothing."""
    ray = ModuleType("ray")
    ray.is_initialized = Mock(return_value=False)
    ray.init = Mock()
    ray._private = ModuleType("ray._private")
    ray._private.ray_constants = ModuleType("ray._private.ray_constants")
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = True
    ray._private.node = ModuleType("ray._private.node")
    ray._private.node.Node = type("Node", (), {"start_api_server": lambda: "started"})
    for module in ray, ray._private, ray._private.ray_constants, ray._private.node:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")  # so that it is put back
    return ray


def test_a_private_ray_is_started_with_its_patches_in_place(mock_ray):
    def is_open():
        return (
            mock_ray._private.ray_constants.ENABLE_RAY_CLUSTER,
            mock_ray._private.node.Node.start_api_server() == "started",
        )

    seen = []
    mock_ray.init.side_effect = lambda *_, **__: seen.append(is_open())
    connect("local")
    assert [*seen, is_open()] == [(False, False), (True, True)]


@pytest.mark.parametrize(
    "name",
    [
        "_private",
        "_private.ray_constants",
        "_private.ray_constants.ENABLE_RAY_CLUSTER",
        "_private.node",
        "_private.node.Node",
        "_private.node.Node.start_api_server",
    ],
)
def test_a_private_ray_is_not_started_when_a_name_that_keeps_it_off_the_network_is_gone(name, mock_ray, monkeypatch):
    monkeypatch.delattr(f"ray.{name}")
    monkeypatch.setitem(sys.modules, f"ray.{name}", None)  # nor can it be imported

    with pytest.raises(ShardError, match=f"cannot be kept off the network.*{name.split('.')[-1]}"):
        connect("local")
    mock_ray.init.assert_not_called()


@pytest.mark.parametrize("limit", ["", ",<2.61", ",<=2.62", ",<2.62.1", ",<2.63", ",<3"])
def test_ci_refuses_an_upper_limit_that_is_not_just_above_the_tested_release(limit, monkeypatch):
    versions = runpy.run_path(str(ROOT / ".ci" / "versions.py"))
    monkeypatch.setattr("importlib.metadata.version", lambda _name: "2.61.4")
    extras = versions["PROJECT"]["optional-dependencies"]

    extras["ray"] = ["ray[data]>=2.50,<2.62"]
    versions["check_limit"]("ray")
    extras["ray"] = [f"ray[data]>=2.50{limit}"]
    with pytest.raises(SystemExit, match=r"Set the upper limit to <2\.62,"):
        versions["check_limit"]("ray")


def test_help_and_import_load_nothing_heavy():
    program = (
        "import sys, evermeans, evermeans.streams.cli.main; print({'numba', 'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert python("-c", program) == "set()"
    assert "--learn" in python("-m", "evermeans", "label", "--help")


def test_labelling_a_file_loads_neither_pandas_nor_scikit_learn(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n3,NA\n")
    program = f"""
import atexit, sys
from evermeans.streams.cli.main import main
atexit.register(lambda: print([name for name in ("pandas", "sklearn") if name in sys.modules]))
sys.argv = ["evermeans", "label", "-k", "1", "--missing", "skip", {str(tmp_path / "a.csv")!r}]
main()
"""
    assert python("-c", program).splitlines()[-2:] == ["3,NA,,", "[]"]


@pytest.mark.slow
def test_the_sdist_makes_a_wheel_that_holds_every_source_file_and_runs_outside_the_checkout(tmp_path):
    folders = {"engine": "evermeans", "kernels": "evermeans/kernels", "streams": "evermeans/streams"}
    for name in [*folders, "pyproject.toml", "README.md"]:
        (shutil.copytree if name in folders else shutil.copy)(ROOT / name, tmp_path / name)

    build = "import os, sys; os.chdir(sys.argv[1]); from setuptools import build_meta; build_meta.build_{}('.')"
    python("-c", build.format("sdist"), str(tmp_path))
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        sdist.extractall(tmp_path / "sdist", filter="data")
    python("-c", build.format("wheel"), str(unpacked := next((tmp_path / "sdist").iterdir())))

    expected = {
        f"{package}/{file.relative_to(ROOT / folder).as_posix()}"
        for folder, package in folders.items()
        for file in (ROOT / folder).rglob("*.py")
    }
    with zipfile.ZipFile(next(unpacked.glob("*.whl"))) as wheel:
        assert expected | {"evermeans/py.typed"} <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    site = {"PYTHONPATH": str(tmp_path / "site")}
    assert python("-c", "import evermeans; print(evermeans.__file__)", **site).startswith(site["PYTHONPATH"])
    assert "version 0." in python("-m", "evermeans", "--version", **site)
    assert python("-c", FIT, **site) == "[1.0, 11.0]"
