"""Other CPUs, awkward cache folders, and the built package."""

import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from evermeans.kernels.runtime.jit import TARGET

ROOT = Path(__file__).parents[2]
FIT = """
from evermeans import StreamingKMeans
print(sorted(StreamingKMeans(2).fit([[0], [2], [10], [12]]).cluster_centers_[:, 0].tolist()))
"""
ONE_KERNEL = """
import numpy as np
from evermeans.kernels.sums import value_range
print(value_range.value_range(np.array([3.0])).largest, sum(value_range._value_range.stats.cache_hits.values()))
"""
DIGEST = """
import hashlib, sys
sys.path.insert(0, "tests")
from support.samples import fingerprint, mixture, np
from evermeans import StreamingKMeans
points, model = mixture(12_000, 50, 150, 0.5) * np.float64(1.1), StreamingKMeans(150)
for batch in np.array_split(points, 2):
    model.partial_fit(batch)
print(hashlib.sha256(repr(fingerprint(model)).encode()).hexdigest())
"""
CPUS = {
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "avxvnni": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avxvnni"},
    "bounds checked": {"NUMBA_BOUNDSCHECK": "1"},
}


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("cpu", CPUS)
def test_kernels_compiled_another_way_match_their_twins_and_give_the_same_bits(cpu):
    needed = set(filter(None, CPUS[cpu].get("NUMBA_CPU_FEATURES", "").split(",")))
    if not needed <= set(TARGET[2].split(",")):
        pytest.skip(f"this {platform.machine()} CPU cannot run {cpu}")

    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels", **CPUS[cpu])
    assert python("-c", DIGEST, **CPUS[cpu]) == python("-c", DIGEST)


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
