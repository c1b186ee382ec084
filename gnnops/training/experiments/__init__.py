"""Several models on the same splits."""
