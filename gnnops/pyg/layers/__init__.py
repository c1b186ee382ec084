"""Layers with PyG's arguments and checkpoint keys. They do not need PyG."""
