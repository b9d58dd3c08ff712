"""Writes labels and listings in each output format."""
