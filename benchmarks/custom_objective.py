"""Custom functions that are equivalent to a built-in loss, margin and weight."""

import torch


def hinge(score: torch.Tensor, label: torch.Tensor, margin: torch.Tensor) -> torch.Tensor:
    return torch.relu(margin - label * score)


def compute_margin(log_old: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    return torch.full_like(log_old, 0.1)


def compute_weight(advantages: torch.Tensor) -> torch.Tensor:
    return advantages.abs()
