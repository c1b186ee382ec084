"""The check of the kernels on a real GPU. See docs/gpu.md."""
