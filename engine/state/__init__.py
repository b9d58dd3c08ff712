"""Reads and writes the saved format. It knows no estimator."""
