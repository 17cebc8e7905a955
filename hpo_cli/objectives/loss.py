"""`hpo_loss`: any objective of the family as a single function, for use in another training loop."""

from collections.abc import Callable, Mapping
from numbers import Real

import torch
from torch import Tensor

from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.custom import CustomMargin, CustomWeight, call_user_function
from hpo_cli.objectives.hinge import Classifier, Loss, Margin, Objective, PerActionEstimates, Weight
from hpo_cli.objectives.losses import LOSSES
from hpo_cli.objectives.margins import MARGINS, AdaptiveMargin, ConstantMargin, KlMargin
from hpo_cli.objectives.weights import WEIGHTS
from hpo_cli.settings.objective import LOSSES_WITHOUT_MARGIN


def hpo_loss(
    logits: Tensor,
    old_logits: Tensor,
    actions: Tensor,
    advantages: Tensor,
    *,
    classifier: str | Classifier = "ratio",
    margin: float | str | Margin | Callable[[Tensor, Tensor], Tensor] = 0.1,
    weight: str | Weight = "advantage",
    loss: str | Loss = "hinge",
) -> Tensor:
    """Return the mean of `weight * loss(score, label, margin)`. The defaults give PPO-clip's gradient.

    Args:
        logits: The policy being trained, `[batch, action]`. Only these get a gradient. An illegal action
            has `-inf` here and in `old_logits`.
        old_logits: The policy that chose the actions, `[batch, action]`.
        actions: The index of each action taken, `[batch]`.
        advantages: Of the actions taken, `[batch]`, or of every action, `[batch, action]`, which the
            adaptive margin needs. Their signs are the labels, so centering them changes labels.
        classifier: A name, or a function of `(log_new, log_old)`.
        margin: A number for a constant one, a name, an object from `hpo_cli.objectives.margins` such as
            `AdaptiveMargin(alpha=0.2)`, or a function of the taken actions' `(log_old, label)`.
        weight: A name, or a function of the taken actions' advantages.
        loss: A name, or a function of `(score, label, margin)`.
    """
    old_logits, actions, advantages = (
        torch.as_tensor(array, device=logits.device) for array in (old_logits, actions, advantages)
    )
    _check_tensors(logits, old_logits, actions, advantages)
    objective = Objective(
        _resolve_part("classifier", classifier, CLASSIFIERS, _wrap_classifier),
        _resolve_margin(margin),
        _resolve_part("weight", weight, WEIGHTS, CustomWeight),
        _resolve_part("loss", loss, LOSSES, _wrap_loss),
    )
    if margin == 0 and isinstance(loss, str) and loss not in LOSSES_WITHOUT_MARGIN:
        raise ValueError(
            f"With margin=0, loss={loss!r} has no gradient at the old policy. Use a positive margin."
        )
    if isinstance(objective.margin, AdaptiveMargin) and advantages.ndim == 1:
        raise ValueError(
            "The adaptive margin needs the advantage of every action. Pass advantages of shape "
            f"{list(logits.shape)}, or a number as the margin."
        )

    def select_taken(by_action: Tensor) -> Tensor:
        return by_action.gather(1, actions.long()[:, None])[:, 0]

    dtype = torch.promote_types(logits.dtype, torch.float32)  # half precision is too coarse for a margin
    with torch.no_grad():
        old_log_probs, advantages = old_logits.log_softmax(1, dtype=dtype), advantages.detach().to(dtype)
        per_action = PerActionEstimates(old_log_probs, advantages) if advantages.ndim == 2 else None
        taken_advantages = select_taken(advantages) if per_action else advantages
        targets = objective.compute_targets(
            select_taken(old_log_probs), taken_advantages, per_action, progress=0
        )
    return (
        objective.compute_losses(select_taken(logits.log_softmax(1, dtype=dtype)), targets)
        .mean()
        .to(logits.dtype)
    )


def _check_tensors(logits: Tensor, old_logits: Tensor, actions: Tensor, advantages: Tensor) -> None:
    shape = list(logits.shape)
    if len(shape) != 2:
        raise ValueError(f"logits must be [batch, action], but has shape {shape}.")
    for name, tensor, allowed in (
        ("old_logits", old_logits, [shape]),
        ("actions", actions, [shape[:1]]),
        ("advantages", advantages, [shape[:1], shape]),
    ):
        if list(tensor.shape) not in allowed:
            raise ValueError(
                f"{name} must have shape {' or '.join(map(str, allowed))}, since logits is "
                f"[batch, action] = {shape}, but has shape {list(tensor.shape)}."
            )
    if actions.is_cpu and ((actions < 0) | (actions >= shape[1])).any():  # avoids a GPU sync
        raise ValueError(f"actions must be from 0 to {shape[1] - 1}, since logits has {shape[1]} columns.")
    if not logits.is_floating_point():
        raise ValueError(f"logits must be floats, but are {logits.dtype}.")
    if actions.is_floating_point():
        raise ValueError(f"actions must be integer indices, but are {actions.dtype}.")


def _resolve_margin(margin: float | str | Callable[..., Tensor]) -> Margin:
    if isinstance(margin, AdaptiveMargin | ConstantMargin | KlMargin):
        return margin
    if isinstance(margin, str) or callable(margin):
        return _resolve_part(
            "margin", margin, {name: create() for name, create in MARGINS.items()}, CustomMargin
        )
    if not isinstance(margin, Real):
        raise ValueError(
            f"margin must be a Python number, a name or a function, but is {margin!r}. For a margin for each "
            "label, pass `lambda log_old, label: torch.where(label > 0, 0.28, 0.2)`."
        )
    if not 0 <= float(margin) < torch.inf:
        raise ValueError(f"margin must be finite and not negative, but is {margin}.")
    return ConstantMargin(float(margin))


def _resolve_part[Part](
    part: str, choice: object, built_in: Mapping[str, Part], wrap: Callable[..., Part]
) -> Part:
    """Return the built-in part that `choice` names, or `wrap(choice, name)` if it is a function."""
    if callable(choice):
        return wrap(choice, f"The {part}")
    if not isinstance(choice, str) or choice not in built_in:
        raise ValueError(f"{part}={choice!r} is neither a function nor one of {', '.join(built_in)}.")
    return built_in[choice]


def _wrap_classifier(function: Classifier, name: str) -> Classifier:
    return lambda log_new, log_old: call_user_function(
        function, name, {"log_new": log_new, "log_old": log_old}
    )


def _wrap_loss(function: Loss, name: str) -> Loss:
    return lambda score, label, margin: call_user_function(
        function, name, {"score": score, "label": label, "margin": margin}
    )
