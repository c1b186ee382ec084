"""Runs any of PyG's `MessagePassing` layers on the kernels, by what its message computes."""
