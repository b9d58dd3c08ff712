import argparse
from pathlib import Path

from bench.papers import incremental, ngac

parser = argparse.ArgumentParser(prog="python -m bench.papers")
parser.add_argument("data", type=Path, help="a folder of the public sets, as NAME.csv.gz")
parser.add_argument("out", type=Path, help="where the figures go")
arguments = parser.parse_args()
for paper in incremental, ngac:
    print(f"\n## {paper.__doc__}")
    paper.run(arguments.data, arguments.out)
