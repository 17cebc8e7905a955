"""Loading a saved run. Its directory is untrusted, so modules that it names need `allow_import`."""

import logging
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.factory.context import RunContext
from hpo_cli.protocols import Actor, State, VectorEnv
from hpo_cli.runs.directory import create_run, read_settings, require_run
from hpo_cli.runs.layout import BEST, LATEST
from hpo_cli.runs.provenance import check_inputs_unchanged, compute_current_code, read_provenance
from hpo_cli.runs.summary import Summary, read_optional_summary
from hpo_cli.settings.run import RunSettings
from hpo_cli.training.progress import Score
from hpo_cli.utils.formatting import escape_unprintable, parse_path
from hpo_cli.utils.source_files import compute_source_digests

_log = logging.getLogger(__name__)  # goes to stderr unless the program has set up logging


class SavedAgent(NamedTuple):
    """A trained actor, with the settings and environments of its run."""

    settings: RunSettings
    context: RunContext  # The caller closes its `envs`.
    actor: Actor
    steps: int  # training steps at the checkpoint
    score: Score | None  # the evaluation score stored in best.pt

    def make_envs(self, n_envs: int, seed: np.random.SeedSequence, render: bool = False) -> VectorEnv:
        """Open `n_envs` evaluation environments, with the state that training left."""
        return self.context.envs.open_evaluation_envs(n_envs, seed, render)


def load_settings(run_directory: Path, allow_import: bool) -> RunSettings:
    """Return the run's settings. User modules and environment variables in them need `allow_import`."""
    require_run(run_directory)
    settings = read_settings(run_directory)
    if not allow_import and (modules := settings.list_user_modules()):
        raise UsageError(
            f"{run_directory} names code to import: {', '.join(modules)}. "
            "If you trust it, add --allow-import (in Python, allow_import=True)."
        )
    if not allow_import and (variables := settings.env.list_variables()):
        raise UsageError(
            f"{run_directory} would read your environment variables: {', '.join(variables)}. "
            "If you trust it, add --allow-import (in Python, allow_import=True)."
        )
    return settings


def load_agent(
    run_directory: Path,
    checkpoint_name: str,
    allow_import: bool,
    backend: str | None = None,
    accept_changes: bool = False,
) -> SavedAgent:
    """Load the run's actor on the CPU.

    Args:
        checkpoint_name: `latest` or `best`.
        allow_import: Permit the run's config to import user modules and read environment variables.
        backend: Overrides the backend that the run was trained with.
        accept_changes: Load although the custom network or the data has changed since training.
    """
    if checkpoint_name not in ("latest", "best"):
        raise UsageError(f"checkpoint must be latest or best, not {checkpoint_name!r}.")
    settings = load_settings(run_directory, allow_import).model_copy(update={"device": "cpu"})
    path = run_directory / (BEST if checkpoint_name == "best" else LATEST)
    if not path.exists():
        cause = "been evaluated" if checkpoint_name == "best" else "started"
        raise UsageError(f"{run_directory} has no {checkpoint_name} checkpoint: the run has not {cause}.")
    is_env_edited = _check_code_changes(run_directory, settings, accept_changes)
    from hpo_cli.runs.checkpoints import load_checkpoint

    checkpoint = load_checkpoint(path)
    if backend:
        context = RunContext(settings.model_copy(update={"backend": backend}), run_directory)
    else:
        context = create_run_context(settings, run_directory, read_optional_summary(run_directory))
    with ExitStack() as on_failure:
        on_failure.enter_context(context)
        context.envs.load_state_dict(checkpoint["env"])
        if context.envs.gym:
            context.envs.gym.allows_restart = accept_changes or is_env_edited
            if not (accept_changes or is_env_edited):
                context.envs.gym.check_inputs = partial(_check_all_inputs, run_directory, settings)
        actor = _load_actor(context, checkpoint, path)
        on_failure.pop_all()
    score = Score(**checkpoint["score"]) if "score" in checkpoint else None
    return SavedAgent(settings, context, actor, checkpoint["steps"], score)


def _check_all_inputs(run_directory: Path, settings: RunSettings) -> None:
    """Raise a `UsageError` if the environment reads other data than it did in training."""
    if (provenance := read_provenance(run_directory)) and (recorded := provenance.latest_code):
        check_inputs_unchanged(run_directory, recorded, compute_current_code(settings))


def _check_code_changes(run_directory: Path, settings: RunSettings, accept_changes: bool) -> bool:
    """Reject an edited network or other data, and return whether the environment's code was edited."""
    if not (provenance := read_provenance(run_directory)) or not (recorded := provenance.latest_code):
        return False
    if recorded.inputs and not accept_changes:
        code = compute_current_code(settings, create_env=False)
        check_inputs_unchanged(run_directory, recorded.drop_implicit_inputs(), code)

    def format_edited_files(modules: list[str]) -> str:
        return ", ".join(
            name
            for name, digest in compute_source_digests(modules).items()
            if recorded.user.get(name) != digest
        )

    network_modules = [fn.rpartition(".")[0]] if (fn := getattr(settings.network, "fn", None)) else []
    if (files := format_edited_files(network_modules)) and not accept_changes:
        raise UsageError(
            f"{files} has been edited since {run_directory} was trained, so its network may no longer match "
            "the weights. Undo the edit. If the network is the same, add --accept-changes "
            "(in Python, accept_changes=True)."
        )
    if files := format_edited_files([*network_modules, *settings.env.list_user_modules()]):
        _log.warning(
            escape_unprintable(
                f"Note: {files} has been edited since {run_directory} was trained. This uses the new code."
            )
        )
    return bool(format_edited_files(settings.env.list_user_modules()))


def create_run_context(settings: RunSettings, run_directory: Path, summary: Summary | None) -> RunContext:
    """Create the run's context. A run that has started keeps the backend that `auto` selected."""
    if summary and summary.steps:
        return RunContext(settings, run_directory, summary.backend, summary.games)
    return RunContext(settings, run_directory)


def load_weights(actor: Actor, checkpoint: State, name: Path | str) -> None:
    """Load the weights in `checkpoint` into `actor`. Error messages refer to it as `name`."""
    stored_shapes, expected_shapes = _get_shapes(checkpoint["model"]), _get_shapes(actor.state_dict())
    for layer in expected_shapes | stored_shapes:
        if stored_shapes.get(layer) != expected_shapes.get(layer):
            raise UsageError(
                f"The weights of {name} do not fit this network: {layer} is "
                f"{stored_shapes.get(layer, 'absent')} there and "
                f"{expected_shapes.get(layer, 'absent')} here. "
                "Use the same agent, layer sizes, padding, observations and actions."
            )
    actor.load_state_dict(checkpoint["model"])


def check_init_from(settings: RunSettings) -> None:
    """Raise a `UsageError` if the `init_from` run is missing, untrained or incompatible."""
    from hpo_cli.runs.checkpoints import compute_weights_checksum, load_checkpoint

    assert settings.init_from
    source_directory = parse_path(settings.init_from)
    require_run(source_directory)
    checkpoint = load_checkpoint(source_directory / LATEST)
    if checkpoint["steps"] == 0 or checkpoint["untrained"] == compute_weights_checksum(checkpoint["model"]):
        best_hint = (
            f" {BEST} is from step {load_checkpoint(source_directory / BEST)['steps']:,}."
            if (source_directory / BEST).exists()
            else ""
        )
        raise UsageError(
            f"init_from={settings.init_from} has only untrained weights: {LATEST} is from step "
            f"{checkpoint['steps']:,}, before that run's first update.{best_hint} "
            "Train it further with `hpo resume`."
        )
    with TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory)
        create_run(settings, run_directory)
        with RunContext(settings.model_copy(update={"device": "cpu"}), run_directory) as context:
            context.envs.load_initial_state(checkpoint["env"])
            _load_actor(context, checkpoint, f"init_from={settings.init_from}")


def _load_actor(context: RunContext, checkpoint: State, name: Path | str) -> Actor:
    actor = context.create_actor()
    load_weights(actor, checkpoint, name)
    return actor


def _get_shapes(model: State) -> dict[str, list[int]]:
    return {layer: list(np.shape(weights)) for layer, weights in model.items()}
