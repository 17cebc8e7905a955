"""Environments: the compiled MinAtar games, finite MDPs, and anything Gymnasium can make."""
