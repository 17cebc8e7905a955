"""Sparse convolution and rollouts on MinAtar frames."""
