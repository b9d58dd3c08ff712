"""Holds the command line: a file for each command, and what they share."""
