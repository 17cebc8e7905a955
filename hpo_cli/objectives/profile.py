"""A policy loss as two curves against the probability ratio, one per label, for the plot in reports."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# The reference state has two actions. The action taken has this probability, which stays below 1 at the
# largest ratio. Its advantage is +1 or -1, and the other action's has the opposite sign.
OLD_PROBABILITY = 0.25
# Denser in the usual range of margins, and wide enough to show dual-clip PPO's second clip at 3.
RATIOS = [percent / 100 for percent in (*range(5, 60, 5), *range(60, 150, 2), 150, 175, 200, 250, 300, 350)]
# The batch also holds these advantages, so that a weight may divide by their standard deviation or range.
_OTHER_ADVANTAGES = [0.5, -0.5, 1.5, -1.5]


@torch.no_grad()
def compute_loss_profile(
    compute_losses: Callable[[Tensor, Tensor, Tensor], Tensor],
) -> dict[str, list[float]]:
    """Evaluate `compute_losses(log_new, log_old, advantage)` at `RATIOS`, for advantages of +1 and -1.

    Returns:
        The lists "ratio", "positive" and "negative", without the ratios at which a loss is not finite.
    """
    ratio_count = len(RATIOS)
    ratios = torch.tensor(RATIOS * 2 + [1.0] * len(_OTHER_ADVANTAGES), dtype=torch.float64)
    advantages = torch.tensor(
        [1.0] * ratio_count + [-1.0] * ratio_count + _OTHER_ADVANTAGES, dtype=torch.float64
    )
    log_old = torch.full_like(ratios, math.log(OLD_PROBABILITY))
    values = compute_losses(log_old + ratios.log(), log_old, advantages)
    curves = torch.stack([ratios[:ratio_count], values[:ratio_count], values[ratio_count : 2 * ratio_count]])
    rows = curves[:, curves.isfinite().all(0)].tolist()
    names = "ratio", "positive", "negative"
    return {name: [float(f"{x:.5g}") for x in row] for name, row in zip(names, rows, strict=True)}
