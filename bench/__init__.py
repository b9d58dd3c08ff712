"""Benchmarks. Each section prints a Markdown table: `python -m bench [--data FOLDER] [SECTION...]`."""
