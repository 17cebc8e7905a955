"""Finite MDPs: their sources, a compiled vector environment, and exact policy evaluation."""
