"""Runs the command line, as `python -m evermeans`."""

from evermeans.streams.cli.main import main

main()
