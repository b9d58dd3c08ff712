"""Reruns both papers' experiments: `python -m bench.papers DATA OUT` prints the tables and draws the figures."""
