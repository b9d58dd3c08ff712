"""Keeps a model's points on Ray actors. Everything that needs Ray is here."""
