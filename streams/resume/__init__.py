"""Makes each row count once, across runs."""
