"""`train`, the Python equivalent of `hpo train`."""

import logging
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from hpo_cli.errors import RunFailedError, UsageError
from hpo_cli.runs.csv_logs import read_episodes, read_metrics, verify_log_integrity
from hpo_cli.runs.directory import check_inputs, is_run, read_settings
from hpo_cli.runs.inputs import track_variables
from hpo_cli.runs.live_objects import compute_unique_digest, track_live_objects
from hpo_cli.runs.summary import Summary
from hpo_cli.settings.envs import PYTHON_ENV_PREFIX
from hpo_cli.training.signals import StopRequest
from hpo_cli.utils.formatting import parse_path
from hpo_cli.utils.user_modules import unload_edited_modules

if TYPE_CHECKING:
    import gymnasium

    from hpo_cli.inference.policy import Policy

EnvFactory = Callable[[], "gymnasium.Env"]
Callback = Callable[[dict[str, float]], object]

_log = logging.getLogger(__name__)
# Thread counts and global random generators belong to the whole process, so runs are serialized.
_TRAIN_LOCK = threading.RLock()


class Run:
    """A run that `train` has finished, or that its callback has stopped."""

    def __init__(self, folder: Path, summary: Summary, env: EnvFactory | None) -> None:
        self.folder, self.summary, self._env = folder, summary, env

    def __repr__(self) -> str:
        summary = self.summary
        return f"<Run {self.folder}: {summary.status}, {summary.steps:,} steps>"

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each training episode: `step`, `return`, `length` and `truncated`."""
        return pd.DataFrame(read_episodes(self.folder))

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """A row for each logged step: `step`, `episodes` and a column for each tag."""
        rows: dict[int, dict[str, float]] = {}
        for tag, points in read_metrics(self.folder).items():
            for step, episodes, value in points:
                rows.setdefault(int(step), {"step": int(step), "episodes": int(episodes)})[tag] = value
        return pd.DataFrame([rows[step] for step in sorted(rows)])

    @cached_property
    def policy(self) -> Policy:
        """The latest policy, as `load_policy` returns it."""
        from hpo_cli.inference.policy import load_policy

        return load_policy(self.folder, allow_import=True, env=self._env)


def train(
    *overrides: str,
    folder: str | os.PathLike[str] | None = None,
    env: EnvFactory | None = None,
    callback: Callback | None = None,
    env_id: str | None = None,
    accept_changes: bool = False,
) -> Run:
    """Train as `hpo train OVERRIDES...` does, and return the run.

    Args:
        folder: The run directory. The default is a new one under `outputs/`.
        env: A function that creates a Gymnasium environment.
        callback: Called with each logged point as a dict. It stops the run by returning False or by raising.
        env_id: A name that identifies the task of `env`, in place of a hash of the function.
        accept_changes: Resume the run in `folder` although its code or data has changed.

    Raises:
        UsageError: If the arguments are invalid or conflict with the run in `folder`.
        RunFailedError: If training fails.
    """
    _check_arguments(overrides, env, callback)
    _check_env_id(env_id, env)
    with _TRAIN_LOCK, _preserve_global_state() as caller_globals, _limit_threads(), ExitStack() as stack:
        from hpo_cli.config.plan import plan_run
        from hpo_cli.envs.gym.factory_registry import register_factory
        from hpo_cli.runs.runner import RunAttempt
        from hpo_cli.runs.writer import RunCallbacks

        unload_edited_modules()
        stack.callback(track_variables, ())
        arguments = list(overrides)
        if env is not None:
            full_id = f"{PYTHON_ENV_PREFIX}{env_id}-v0" if env_id else _compute_env_id(env, folder)
            stack.enter_context(register_factory(full_id, env))
            arguments = ["env=gym", f"env.id='{full_id}'", *overrides]
        directory_overrides = (
            [f"hydra.run.dir={_quote_path(parse_path(folder))}"] if folder is not None else []
        )
        settings, run_directory = plan_run([*arguments, *directory_overrides])
        stack.enter_context(track_live_objects(settings))
        if not accept_changes:
            check_inputs(settings, run_directory, None)
        run_directory = run_directory.absolute()  # the program may change its working directory
        has_default_handler = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with StopRequest(
            [signal.SIGINT] if has_default_handler else []
        ) as stop:  # other signals are the caller's
            adapter = _CallbackAdapter(callback, stop, caller_globals)
            attempt = RunAttempt(
                settings, run_directory, RunCallbacks(on_note=_log.warning, on_metrics=adapter), stop
            )
            summary = attempt.run(["hpo", "train", *arguments], accept_changes)
    if adapter.error:
        raise adapter.error
    if stop.signal or isinstance(attempt.error, KeyboardInterrupt):
        raise KeyboardInterrupt
    if summary.status == "failed":
        message = f"{run_directory} failed at step {summary.steps:,}: {summary.error}"
        raise RunFailedError(message, run_directory) from attempt.error
    verify_log_integrity(run_directory, summary)  # it may have finished before this call
    return Run(run_directory, summary, env)


def _check_arguments(overrides: tuple[str, ...], env: EnvFactory | None, callback: Callback | None) -> None:
    for override in overrides:
        if not isinstance(override, str):
            raise UsageError(
                f'Each override is a string, as in train("seed=1", "steps=1e5"); got {override!r}.'
            )
        key, _, value = override.lstrip("+").partition("=")
        if env is not None and (key == "env.id" or (key == "env" and value != "gym")):
            raise UsageError(f"{override} and the function given as env= both name an environment. Keep one.")
    if env is not None and not callable(env):
        raise UsageError(
            "env= takes a function that makes a new environment at each call, such as "
            f'env=lambda: gymnasium.make("CartPole-v1"); got {type(env).__name__}.'
        )
    if callback is not None and not callable(callback):
        raise UsageError(f"callback= takes a function of one logged point; got {type(callback).__name__}.")


def _check_env_id(env_id: str | None, env: EnvFactory | None) -> None:
    if env_id is not None and env is None:
        raise UsageError('env_id= names the function given as env=. For a registered id, pass "env.id=...".')
    if env_id is not None and not (isinstance(env_id, str) and re.fullmatch(r"[\w.-]{1,100}", env_id)):
        raise UsageError(f"env_id= takes up to 100 letters, digits and `_.-`; got {env_id!r}.")


def _compute_env_id(factory: EnvFactory, run_directory: str | os.PathLike[str] | None) -> str:
    """Return the `env.id` for `factory`, which must match that of any run in `run_directory`."""
    from hpo_cli.envs.gym.factory_registry import get_factory_name
    from hpo_cli.runs.migrations.function_digest import is_format1_env_id

    prefix = PYTHON_ENV_PREFIX + get_factory_name(factory)
    path = None if run_directory is None else parse_path(run_directory)
    stored_id: str = getattr(read_settings(path).env, "id", "") if path and is_run(path) else ""
    if stored_id and is_format1_env_id(stored_id, prefix, factory):
        return stored_id
    remedy = 'To declare runs the same task, pass env_id="NAME".'
    env_id = f"{prefix}_{compute_unique_digest(factory, 'The function given as env=', remedy)}-v0"
    if stored_id.startswith(PYTHON_ENV_PREFIX) and stored_id != env_id:
        raise UsageError(
            f"{path} contains a run with env.id={stored_id}, which the function given as env= does not "
            "match: its code, or a value or file that it references, differs or cannot be hashed. "
            "Choose another directory. If it is the same environment, pass "
            f'env_id="{stored_id.removeprefix(PYTHON_ENV_PREFIX).removesuffix("-v0")}".'
        )
    return env_id


def _quote_path(path: Path) -> str:
    """Quote `path` so that Hydra parses it as a literal string."""
    return "'" + str(path).replace("${", r"\${").replace("'", r"\'") + "'"


@contextmanager
def _limit_threads() -> Iterator[None]:
    """Use one thread for linear algebra, as the CLI does. More would change the summation order."""
    import scipy.linalg  # noqa: F401 (it has a BLAS of its own, and only a loaded one can be limited)
    from threadpoolctl import threadpool_limits

    from hpo_cli.agents.devices import configure_torch

    with configure_torch(), threadpool_limits(1, "blas"):
        yield


class _GlobalState(NamedTuple):
    """The process-wide state that is isolated between a run and its caller."""

    variables: dict[str, str]
    generators: dict[str, Any]

    @classmethod
    def capture(cls) -> _GlobalState:
        variables = dict(os.environ)  # first, since importing a library may set some
        import torch  # noqa: F401 (so that its generator is among them)

        from hpo_cli.envs.gym.seeding import get_global_states

        return cls(variables, get_global_states())

    def restore(self) -> None:
        from hpo_cli.envs.gym.seeding import set_global_states

        for name in os.environ.keys() - self.variables.keys():
            del os.environ[name]
        os.environ.update(self.variables.items() - os.environ.items())
        set_global_states(self.generators)


@contextmanager
def _preserve_global_state() -> Iterator[list[_GlobalState]]:
    """Restore the caller's globals on exit. Yield them in a one-item list, which a callback updates."""
    caller_globals = [_GlobalState.capture()]
    try:
        yield caller_globals
    finally:
        caller_globals[0].restore()


class _CallbackAdapter:
    """Calls the user's callback with the caller's globals, and defers its exception until after the save."""

    def __init__(
        self, callback: Callback | None, stop: StopRequest, caller_globals: list[_GlobalState]
    ) -> None:
        self._callback, self._stop, self._caller_globals = callback, stop, caller_globals
        self.error: BaseException | None = None

    def __call__(self, point: dict[str, float]) -> None:
        if self._callback is None or self._stop():
            return
        run_globals = _GlobalState.capture()
        self._caller_globals[0].restore()
        try:
            result = self._callback(point)
        except BaseException as error:
            self.error, result = error, False
        self._caller_globals[0] = _GlobalState.capture()
        run_globals.restore()
        if result is False or result is np.False_:
            self._stop.request_stop()
