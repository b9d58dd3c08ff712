"""Turns bytes into columns."""
