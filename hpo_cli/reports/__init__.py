"""Statistics, figures and tables over finished runs. This package does not import torch."""
