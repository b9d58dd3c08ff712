"""Peak resident memory (Linux), and the delay on a live pipe"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow.csv

from bench.measuring import EVERMEANS, as_table, mixture, print_header, print_row

PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
"""
MODEL_SCRIPT = """
import sys, numpy as np
from evermeans import StreamingKMeans
rows, width = map(int, sys.argv[1:])
rng, model = np.random.default_rng(0), StreamingKMeans(16)
centers = rng.normal(0, 3, (16, width)).astype(np.float32)
for _ in range(rows // 20_000):
    model.partial_fit(centers[rng.integers(16, size=20_000)] + rng.standard_normal((20_000, width), np.float32))
print(peak())
"""
BOUNDED_SCRIPT = """
import logging, time, numpy as np
from evermeans import StreamingKMeans
logging.disable()
rng, model = np.random.default_rng(0), StreamingKMeans(64, memory="16MiB")
centers, noise = rng.normal(0, 3, (64, 16)).astype(np.float32), rng.standard_normal((2_000_000, 16), np.float32)
for part in range(10):
    seconds = 0
    for _ in range(1000):
        batch = centers[rng.integers(64, size=10_000)] + noise[rng.integers(len(noise), size=10_000)]
        began = time.perf_counter()
        model.partial_fit(batch)
        seconds += time.perf_counter() - began
    print(model.n_samples_seen_, seconds, peak())
"""
READER_SCRIPT = """
import sys
from evermeans import StreamingKMeans
from evermeans.streams import ingest
class Forgetful(StreamingKMeans):
    def partial_fit(self, X, sample_weight):
        return self if self.columns_ else self.fit(X)
for _ in ingest(sys.argv[1], Forgetful(1), batch_rows=2**16):
    pass
print(peak())
"""


def peak(script, *arguments):
    return int(subprocess.check_output([sys.executable, "-c", PEAK + script, *map(str, arguments)]))


def live_delay():
    """The longest that a row waits in `label --learn`, the very first included, at five rows a second."""
    source = "import time\nprint('sent,x')\nfor row in range(30): print(time.time(), row, sep=','); time.sleep(0.2)"
    with subprocess.Popen([sys.executable, "-uc", source], stdout=subprocess.PIPE) as writer:
        command = [*EVERMEANS.split(), "label", "-k", "3", "--learn"]
        with subprocess.Popen(command, stdin=writer.stdout, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as label:
            return max(time.time() - float(line.split(b",")[0]) for line in label.stdout if line[:1].isdigit())


def run(_setup):
    if sys.platform == "linux":
        print_header("model", "rows as stored", "peak above that of 20,000 rows", "1.5 times the rows + 32 bytes each")
        for rows, width in (10_000_000, 3), (4_000_000, 16), (1_000_000, 128):
            peak(MODEL_SCRIPT, 60_000, width)
            stored, used = 4 * rows * width, peak(MODEL_SCRIPT, rows, width) - peak(MODEL_SCRIPT, 20_000, width)
            sizes = stored, used, 1.5 * stored + 32 * rows
            print_row(f"{rows:,} rows, d={width}", *(f"{size / 1e6:.0f} MB" for size in sizes))
        print()
        print_header("rows so far, with memory=16MiB", "ms a batch of 10,000, over the last 10M", "peak of the process")
        lines = subprocess.check_output([sys.executable, "-c", PEAK + BOUNDED_SCRIPT], text=True).splitlines()
        for rows, seconds, size in (map(float, lines[part].split()) for part in (1, 4, 9)):
            print_row(f"{rows:,.0f}", f"{seconds:.2f}", f"{size / 1e6:.0f} MB")
        print()
        print_header("CSV read, with no rows kept", "peak")
        with tempfile.TemporaryDirectory() as folder:
            path, table = Path(folder, "rows.csv"), as_table(mixture(500_000, 16, 32, 3))
            for copies in 1, 10:
                pyarrow.csv.write_csv(pyarrow.concat_tables([table] * copies), path)
                print_row(f"{path.stat().st_size / 1e6:.0f} MB", f"{peak(READER_SCRIPT, path) / 1e6:.0f} MB")
    live_delay()
    print(f"\nLongest delay of a row in `label --learn`: {live_delay():.2f} s")
