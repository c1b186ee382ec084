"""Layers with PyG's arguments, `accelerate` for PyG's own, and transforms."""
