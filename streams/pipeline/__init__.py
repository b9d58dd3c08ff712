"""Turns columns into checked batches, and feeds them to a model."""
