"""Turns the caller's data into checked blocks of points."""
