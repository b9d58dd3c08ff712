"""Does the compiled arithmetic, on plain arrays. Nothing here knows of Arrow or of models."""
