"""The kernels' tests again, compiled for other CPUs and with bounds checks."""

import platform

import pytest

from evermeans.kernels.runtime.jit import TARGET

from support.interpreter import python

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


def skip_unless_this_cpu_runs(settings):
    features = settings.get("NUMBA_CPU_FEATURES", "")
    if not set(filter(None, features.split(","))) <= set(TARGET[2].split(",")):
        pytest.skip(f"this {platform.machine()} CPU cannot run {features}")


@pytest.mark.parametrize("cpu", CPUS)
def test_kernels_compiled_another_way_match_their_twins_and_give_the_same_bits(cpu):
    skip_unless_this_cpu_runs(CPUS[cpu])
    python("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/kernels", **CPUS[cpu])
    assert python("-c", DIGEST, **CPUS[cpu]) == python("-c", DIGEST)


def test_int8_bounds_hold_with_avx512_and_no_vnni():
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+avx512f,+avx512bw"}
    skip_unless_this_cpu_runs(settings)
    test = "tests/kernels/test_nearest.py::test_int8_bounds_enclose_every_score"
    assert "skipped" not in python("-m", "pytest", "-q", "-p", "no:cacheprovider", test, **settings)
