"""Tabular HPO, for which the paper proves convergence: its Algorithms 1 and 2."""
