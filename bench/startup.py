"""Start-up, as whole processes"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow.csv

from bench.measuring import EVERMEANS, as_table, mixture, print_header, print_row, race, shell

TRIVIAL_SCRIPT = """
import numba, pyarrow
@numba.njit(cache=True)
def double(x):
    return 2 * x
double(1)
"""


def run(_setup):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trivial.py").write_text(TRIVIAL_SCRIPT)
        pyarrow.csv.write_csv(as_table(mixture(1000, 4, 3, 3)), f"{folder}/small.csv")
        fit = f"{EVERMEANS} fit -k 3 {folder}/small.csv"
        commands = {
            "--help": f"{EVERMEANS} --help",
            "fit, on 1,000 rows of CSV": fit,
            "importing pyarrow and calling one cached Numba function": f"{sys.executable} {folder}/trivial.py",
        }
        runners = [partial(shell, command) for command in commands.values()]
        race(*runners, rounds=1)
        seconds = race(*runners, rounds=5)[0] + race(partial(shell, f"NUMBA_CACHE_DIR={folder}/new {fit}"), rounds=1)[0]
    print_header("run", "seconds")
    for title, taken in zip([*commands, "the same fit, the first time ever"], seconds, strict=True):
        print_row(title, f"{taken:.2f}")
