"""Policy losses as pure functions. Start with `hinge.py`, which combines the four parts."""
