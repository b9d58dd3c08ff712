"""Holds the public classes, and the models that they delegate to."""
