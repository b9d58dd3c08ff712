import argparse
import importlib
import logging
import os
import platform
from pathlib import Path

QUICK = ["embeddings", "increments", "predict", "cold", "one_pass", "threads", "quality", "hard_rows", "pca", "startup"]
SECTIONS = [*QUICK, "endless", "throughput", "formats", "footprint", "state", "past_memory", "cluster", "many_centers"]

parser = argparse.ArgumentParser(prog="python -m bench")
parser.add_argument("--data", type=Path, help="a folder of the public sets, as NAME.csv.gz")
parser.add_argument("--embeddings", type=Path, help="word vectors, as a .npy file")
parser.add_argument("--avx2", action="store_true", help="hold evermeans, OpenBLAS and faiss to AVX2")
parser.add_argument("--full", action="store_true", help="every section, at its full size")
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"there is no section {unknown.pop()}")

# Before NumPy loads: an OpenBLAS that takes this CPU for an older one would slow the peers.
cpu = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
os.environ.pop("OPENBLAS_L2_SIZE", None)
if "avx2" in cpu:
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512f" in cpu else "Haswell"
if arguments.avx2:
    os.environ |= {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    os.environ |= {"OPENBLAS_CORETYPE": "Haswell", "FAISS_SIMD_LEVEL": "AVX2"}

sections = [
    importlib.import_module(f"bench.{name}") for name in arguments.sections or (SECTIONS if arguments.full else QUICK)
]
name = next((line.split(": ")[1] for line in cpu.splitlines() if line.startswith("model name")), platform.machine())
print(f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}")
for pool in importlib.import_module("threadpoolctl").threadpool_info():
    print(f"{Path(pool['filepath']).name}: {pool['num_threads']} threads {pool.get('architecture', '')}")
logging.disable(logging.WARNING)
for section in sections:
    print(f"\n## {section.__doc__}\n")
    section.run(arguments)
