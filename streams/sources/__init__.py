"""Opens the places that bytes or batches come from."""
