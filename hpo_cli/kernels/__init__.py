"""Compiled equivalents of the networks and optimizers. The algorithms are in `agents/`."""
