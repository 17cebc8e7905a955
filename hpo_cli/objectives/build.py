"""Construction of an `Objective` from its settings."""

from functools import partial

import torch

from hpo_cli.objectives.checks import check_classifier, check_objective
from hpo_cli.objectives.classifiers import CLASSIFIERS
from hpo_cli.objectives.custom import CustomMargin, CustomWeight
from hpo_cli.objectives.hinge import Classifier, Loss, Margin, Objective, Weight
from hpo_cli.objectives.losses import LOSSES
from hpo_cli.objectives.margins import MARGINS
from hpo_cli.objectives.weights import WEIGHTS
from hpo_cli.settings.objective import (
    ClassifierSettings,
    LossSettings,
    MarginSettings,
    WeightSettings,
    check_nonzero_gradient,
)
from hpo_cli.utils.user_modules import load_function


@torch.inference_mode(False)  # the checks compute gradients
def build_objective(
    classifier: ClassifierSettings, margin: MarginSettings, weight: WeightSettings, loss: LossSettings
) -> Objective:
    """Return the objective of these settings, or raise a `UsageError` if it could not train.

    A user's functions are looked up and validated on every call, since a notebook may redefine them.
    """
    check_nonzero_gradient(margin, loss)
    parts = _build_classifier(classifier), _build_margin(margin), _build_weight(weight), _build_loss(loss)
    objective = Objective(*parts, margin_decays=margin.schedule == "linear")
    if "custom" in (margin.name, weight.name, loss.name):
        check_objective(objective, f"loss.fn={loss.fn}" if loss.name == "custom" else f"loss={loss.name}")
    return objective


def _build_classifier(settings: ClassifierSettings) -> Classifier:
    if settings.name != "custom":
        return CLASSIFIERS[settings.name]
    classifier = load_function(settings.fn, "classifier.fn")
    check_classifier(classifier, f"classifier.fn={settings.fn}")
    return classifier


def _build_margin(settings: MarginSettings) -> Margin:
    if settings.name == "custom":
        return CustomMargin(load_function(settings.fn, "margin.fn"), f"margin.fn={settings.fn}")
    return MARGINS[settings.name](**settings.model_dump(exclude={"name", "schedule"}))


def _build_weight(settings: WeightSettings) -> Weight:
    if settings.name == "custom":
        return CustomWeight(load_function(settings.fn, "weight.fn"), f"weight.fn={settings.fn}")
    return WEIGHTS[settings.name]


def _build_loss(settings: LossSettings) -> Loss:
    if settings.name == "custom":
        return load_function(settings.fn, "loss.fn")
    return partial(LOSSES[settings.name], **settings.model_dump(exclude={"name"}))
