"""Finds centres for the points of a shard."""
