"""The selection of a run's backend and device, and its memory on that backend."""

from typing import NamedTuple

from hpo_cli.envs.tasks import Task
from hpo_cli.errors import UsageError
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.settings.run import RunSettings

_LIBRARY_BYTES = 400 * 2**20
_MIN_GPU_MULTIPLICATIONS = 10**8  # per minibatch forward pass; an estimate of where a GPU becomes faster
_FALLBACK_NOTE = "Using the plain backend, since the compiled backend does not support this run: {}."
_MISMATCH_REASON = "its kernels do not compute what the network, optimizer or rollout in hpo_cli/ does"


class BackendSelection(NamedTuple):
    backend: str  # "compiled" or "plain"
    device: str  # "cpu" or "cuda"
    note: str | None = None  # the reason, if the user may not expect this selection


def select_backend(
    settings: RunSettings,
    task: Task,
    *,
    previous_backend: str | None = None,
    detect_gpu: bool = False,
    kernels_match: bool = True,
) -> BackendSelection:
    """Resolve `settings.backend` and `settings.device`, or raise if `backend=compiled` is impossible.

    With the default arguments it predicts the selection of a new run, and does not import torch.

    Args:
        settings: The run's settings.
        task: The run's environment.
        previous_backend: The backend that a resumed run started with, which it keeps.
        detect_gpu: Let `device=auto` select an available GPU for a large network.
        kernels_match: False if the equivalence check found that the kernels differ from the PyTorch code.
    """
    factory = create_agent_factory(settings, task)
    device = "cuda" if settings.device == "cuda" else "cpu"
    if not kernels_match:
        reason: str | None = _MISMATCH_REASON
    elif previous_backend:
        reason = None
    else:
        reason = "it runs on the CPU only" if device == "cuda" else factory.get_unsupported_reason()
    if reason and settings.backend == "compiled":
        raise UsageError(
            f"The compiled backend cannot run this: {reason}. Use backend=auto or backend=plain."
        )

    requested = previous_backend or settings.backend
    compiled = requested != "plain" and not reason
    may_use_gpu = detect_gpu and settings.device == "auto" and requested != "compiled"
    if may_use_gpu and factory.estimate_multiplications(compiled) >= _MIN_GPU_MULTIPLICATIONS:
        import torch

        if torch.cuda.is_available():
            note = "Using the GPU, since this network is large. device=cpu prevents that."
            return BackendSelection("plain", "cuda", note)
    if compiled:
        return BackendSelection("compiled", device)
    # On MinAtar the plain backend is much slower than the user may expect.
    if not kernels_match or (reason and settings.backend == "auto" and "minatar" in task.kinds):
        return BackendSelection("plain", device, _FALLBACK_NOTE.format(reason))
    return BackendSelection("plain", device)


def estimate_run_memory(settings: RunSettings, task: Task) -> int:
    """Return an approximate upper bound on the memory of the run's process, in bytes."""
    compiled = select_backend(settings, task).backend == "compiled"
    return _LIBRARY_BYTES + create_agent_factory(settings, task).estimate_memory(compiled)
