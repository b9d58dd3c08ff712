"""Takes one increment, step by step, and describes what it leaves."""
