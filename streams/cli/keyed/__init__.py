"""Holds what only a model with a key can do: --remove, --snapshot and --changes."""
