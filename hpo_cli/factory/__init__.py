"""Turns settings into an agent, environments and a backend. Importing it does not import torch."""
