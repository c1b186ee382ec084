"""Structural features as PyG transforms."""

from gnnops.pyg.transforms import BallClasses, OrbitCounts, OverlapWeights, RandomWalks

__all__ = ["BallClasses", "OrbitCounts", "OverlapWeights", "RandomWalks"]
