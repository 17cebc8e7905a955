"""Print the dependencies in pyproject.toml except torch, for `make test-arm`."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if not requirement.startswith("torch"):
        print(requirement)
