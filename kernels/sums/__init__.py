"""Keeps each cluster's sums exactly, so that order and removal leave no trace."""
