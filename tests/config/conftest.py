import shutil

import pytest
import yaml

from hpo_cli.config import files
from hpo_cli.config.schema import flatten_config


@pytest.fixture
def resolve_jobs(hpo):
    """Return a function that runs a command with `--cfg job`, and returns each job's flat settings."""

    def resolve(*arguments, command=("train",)):
        result = hpo(*command, *arguments, "--cfg", "job")
        assert result.code == 0, result.err
        return [flatten_config(document) for document in yaml.safe_load_all(result.out)]

    return resolve


@pytest.fixture
def write_file(tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


@pytest.fixture
def conf_copy(tmp_path, monkeypatch):
    """Replace the package's conf/ with an editable copy in `tmp_path`."""
    monkeypatch.setattr(files, "CONF_DIRECTORY", shutil.copytree(files.CONF_DIRECTORY, tmp_path / "conf"))
