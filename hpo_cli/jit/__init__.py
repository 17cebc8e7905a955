"""Numba decorators, the kernel disk cache, and random number generation for compiled code."""
