"""Provides what every kernel needs: array types, compiling, SIMD and threads."""
