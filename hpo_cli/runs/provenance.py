"""`provenance.json`: digests of a run's code and inputs, written before any training."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from hpo_cli.errors import UsageError
from hpo_cli.runs.implicit_inputs import IMPLICIT_KEYS, LATE_FILE, compute_implicit_digests
from hpo_cli.runs.inputs import ENV_SET, MISSING, compute_input_digests, compute_variable_digest, is_untracked
from hpo_cli.runs.layout import FORMAT, PROVENANCE, RECOVERY_HINT, check_format, open_atomic
from hpo_cli.runs.live_objects import ENV_DEFINITION, get_live_objects
from hpo_cli.runs.migrations.records import migrate_provenance
from hpo_cli.runs.package_digest import compute_package_digest
from hpo_cli.settings.envs import GymSettings
from hpo_cli.settings.run import RunSettings
from hpo_cli.utils.source_files import compute_source_digests


class Code(BaseModel):
    """Digests of code and inputs. After a resume with edits, each joins those of all segments with `+`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: str  # of hpo
    ours: str  # a digest of hpo's training code
    user: dict[str, str] = {}  # a digest for each of the user's files
    inputs: dict[str, str] | None  # see `compute_input_digests`; None if they are unknown
    untracked: list[str] = []  # `env.untracked`

    def drop_implicit_inputs(self) -> Code:
        """Return this code without the inputs that only creating the environment can show."""
        inputs = self.inputs and {
            key: digest for key, digest in self.inputs.items() if key not in IMPLICIT_KEYS
        }
        return self.model_copy(update={"inputs": inputs})

    def align_inputs(self, recorded: Code | None) -> Code:
        """Return this code with the current digests of the inputs that `recorded` tracks.

        A path that named no data when the run started is an output, so it does not become an input later.
        """
        if recorded is None or recorded.inputs is None or self.inputs is None:
            return self
        inputs = {
            key: digest for key, digest in self.inputs.items() if key.startswith((ENV_SET, *IMPLICIT_KEYS))
        }
        for key, digest in recorded.inputs.items():
            if is_untracked(key, self.untracked) or key.startswith(LATE_FILE):
                inputs[key] = digest
            elif key.startswith(ENV_SET):
                inputs[key] = compute_variable_digest(key.removeprefix(ENV_SET))
            else:  # only `train` can hash an environment that its caller defined
                inputs[key] = self.inputs.get(key, digest if key == ENV_DEFINITION else MISSING)
        return self.model_copy(update={"inputs": inputs})


class CodeSegment(BaseModel):
    """The segment of a run from the step at which it was resumed with other code or inputs."""

    model_config = ConfigDict(defer_build=True)

    from_step: int
    code: Code


class Provenance(BaseModel):
    """The contents of `provenance.json`."""

    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT
    code: Code | None  # at step 0; None if it is unknown
    later: list[CodeSegment] = []
    swept: list[str] = []  # the flat keys that differ within the run's sweep
    earlier_budgets: list[int] = []  # before each `hpo resume RUN steps=N`

    @property
    def latest_code(self) -> Code | None:
        return self.later[-1].code if self.later else self.code

    def add_segment(self, code: Code, steps: int) -> Provenance:
        """Return the provenance for a start from a checkpoint at `steps`, without the segments after it."""
        code, updated = code.align_inputs(self.latest_code), self.model_copy(deep=True)
        updated.later = [segment for segment in self.later if segment.from_step < steps]
        if not steps:
            updated.code = code
        elif updated.latest_code != code:
            updated.later.append(CodeSegment(from_step=steps, code=code))
        return updated

    def add_late_inputs(self, digests: dict[str, str]) -> Provenance:
        """Return the provenance with `digests` added to the inputs of the latest segment."""
        updated = self.model_copy(deep=True)
        if (code := updated.latest_code) and code.inputs is not None:
            for key, digest in digests.items():
                code.inputs[key] = _join_digests([*code.inputs.get(key, digest).split("+"), digest])
        return updated

    def describe_changes(self) -> Iterator[str]:
        """Yield a sentence for each change of code or inputs during the run."""
        previous = self.code
        for segment in self.later:
            code = segment.code
            edited = list_edited_files(previous, code) if previous else []
            if previous and previous.version == code.version and previous.ours != code.ours:
                edited.append("hpo's own source")
            if edited:
                yield f"From step {segment.from_step:,} the run uses edited code: {', '.join(edited)}."
            if previous and (keys := _list_differing_keys(previous.inputs, code.inputs)):
                yield f"From step {segment.from_step:,} the run reads other data: {', '.join(keys)}."
            previous = code


def compute_current_code(settings: RunSettings, create_env: bool = True) -> Code:
    """Return the code and inputs of a run with these settings if it started now.

    With `create_env=False` nothing is imported, and the inputs lack `IMPLICIT_KEYS`.
    """
    live_digests = {key: live_object.digest for key, live_object in get_live_objects().items()}
    inputs = compute_input_digests(settings)
    if create_env and isinstance(settings.env, GymSettings):
        inputs |= compute_implicit_digests(settings.env)
    if ENV_DEFINITION in live_digests:
        inputs[ENV_DEFINITION] = live_digests.pop(ENV_DEFINITION)
    return Code(
        version=get_hpo_version(),
        ours=compute_package_digest(),
        user=compute_source_digests(settings.list_user_modules()) | live_digests,
        inputs=inputs,
        untracked=getattr(settings.env, "untracked", []),
    )


def list_edited_files(old: Code, new: Code) -> list[str]:
    """Return the user's files that differ, or that only one of the two has."""
    return _list_differing_keys(old.user, new.user)


def check_code(run_directory: Path, provenance: Provenance, code: Code) -> None:
    """Raise a `UsageError` if the user's files or the inputs in `code` are not those that the run used."""
    if not (recorded := provenance.latest_code):
        return
    files = list_edited_files(recorded, code)
    if files and not any(name in code.user for name in files):
        raise UsageError(
            f"{run_directory} was made with {', '.join(files)}, which cannot be found here. "
            "Run from the directory that contains it."
        )
    if files:
        raise UsageError(
            f"{', '.join(files)} {'has' if len(files) == 1 else 'have'} been edited since {run_directory} "
            "was made or last ran, so resuming would mix two versions of the code in one run. Undo the edit, "
            "start a new run, or use `hpo resume --accept-changes` (in Python, accept_changes=True)."
        )
    check_inputs_unchanged(run_directory, recorded, code)


def check_inputs_unchanged(run_directory: Path, recorded: Code, code: Code) -> None:
    """Raise a `UsageError` if a data file or variable that `recorded` tracks differs in `code`."""
    if not (keys := _list_differing_keys(recorded.inputs, code.align_inputs(recorded).inputs)):
        return
    name = keys[0].rpartition(".")[2]
    if keys[0].startswith(ENV_SET):
        cause = f"the environment variable {name} differs from the run's `hydra.job.env_set`"
        remedy = "Export the value that the run had, which `command` in its summary.json shows"
    elif keys[0] in IMPLICIT_KEYS:
        cause = f"the {name} that its environment reads have changed"
        remedy = f"Restore them, add `{name}` to env.untracked in this run's config.yaml, start a new run"
    elif keys[0] == ENV_DEFINITION:
        cause, remedy = "the definition of its environment or wrappers has changed", "Start a new run"
    else:
        cause = f"the file contents or variables behind {', '.join(keys)} have changed or are missing"
        remedy = (
            f"If the environment writes to that path, start runs with env.untracked=[{name}], or set that in "
            "this run's config.yaml. Otherwise restore the data, start a new run"
        )
    raise UsageError(
        f"{run_directory} was created for another task: {cause}. {remedy}, or add --accept-changes "
        "to `hpo resume`, `eval`, `play` or `export` (in Python, accept_changes=True)."
    )


def read_code(run_directory: Path) -> Code | None:
    """Return all the code and inputs that have trained the run, or None if they are unknown."""
    if not (provenance := read_provenance(run_directory)):
        return None
    later = [segment.code for segment in provenance.later]
    if not (first := provenance.code):
        is_mixed = any((code.user, code.inputs) != (later[0].user, later[0].inputs) for code in later)
        return _merge_codes(later) if is_mixed else None
    return _merge_codes([first, *later])


def read_provenance(run_directory: Path) -> Provenance | None:
    """Return the run's provenance in the current format, or None if it has none."""
    path = run_directory / PROVENANCE
    try:
        fields = dict(json.loads(path.read_bytes()))
        check_format(fields.get("format"), path)
        return Provenance.model_validate(migrate_provenance(fields))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise UsageError(f"{path} is damaged. {RECOVERY_HINT}") from error


def write_provenance(run_directory: Path, provenance: Provenance) -> None:
    """Replace the run's `provenance.json` atomically."""
    with open_atomic(run_directory / PROVENANCE) as file:
        file.write(provenance.model_dump_json(indent=2).encode() + b"\n")


@cache
def get_hpo_version() -> str:
    """Return the installed version of hpo."""
    return version("hpo-cli")


def _list_differing_keys(old: dict[str, str] | None, new: dict[str, str] | None) -> list[str]:
    return [] if old is None or new is None else [key for key in old | new if old.get(key) != new.get(key)]


def _merge_codes(codes: list[Code]) -> Code:
    release = codes[0].version
    inputs = _merge_digests([code.inputs for code in codes if code.inputs is not None])
    is_known = codes[0].inputs is not None or any("+" in digest for digest in inputs.values())
    return Code(
        version=release,
        ours=_join_digests(code.ours for code in codes if code.version == release),
        user=_merge_digests([code.user for code in codes]),
        inputs=inputs if is_known else None,
        untracked=codes[-1].untracked,
    )


def _merge_digests(segments: list[dict[str, str]]) -> dict[str, str]:
    keys = sorted({key for digests in segments for key in digests})
    return {key: _join_digests(digests.get(key, "none") for digests in segments) for key in keys}


def _join_digests(digests: Iterable[str]) -> str:
    return "+".join(dict.fromkeys(digests))
