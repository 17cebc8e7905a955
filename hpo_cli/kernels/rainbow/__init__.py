"""Kernels of Rainbow on MinAtar."""
