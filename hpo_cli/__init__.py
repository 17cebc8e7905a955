"""An experiment runner for Hinge Policy Optimization. See docs/reference/python.md."""

from importlib import import_module

TYPE_CHECKING = (
    False  # importing `typing` would lengthen the start-up window in which Ctrl-C prints a traceback
)
if TYPE_CHECKING:
    from hpo_cli.api import train
    from hpo_cli.inference.policy import load_policy
    from hpo_cli.objectives.loss import hpo_loss
    from hpo_cli.reports.frames import load_runs

__all__ = ["hpo_loss", "load_policy", "load_runs", "train"]
_EXPORT_MODULES = {
    "hpo_loss": "hpo_cli.objectives.loss",
    "load_policy": "hpo_cli.inference.policy",
    "load_runs": "hpo_cli.reports.frames",
    "train": "hpo_cli.api",
}


def __getattr__(name: str) -> object:
    """Import an export on first use, so that `hpo --help` does not import torch."""
    if name in _EXPORT_MODULES:
        return getattr(import_module(_EXPORT_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
