"""Stores points and their labels. No other package touches a stored point."""
