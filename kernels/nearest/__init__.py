"""Finds nearest centres: it screens in low precision, and then verifies in float64."""
