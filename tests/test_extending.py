"""The recipes of docs/extending.md, run as printed."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

ROOT = Path(__file__).parents[1]
SECTIONS = dict(
    section.split("\n", 1) for section in (ROOT / "docs/extending.md").read_text().split("\n## ")[1:]
)
RUN_COMMANDS_SCRIPT = """
import json, sys
from hpo_cli.cli.app import main
for arguments in json.loads(sys.argv[1]):
    try:
        main(arguments)
    except SystemExit as error:
        assert not error.code, arguments
"""


def apply_recipe(section, clone):
    """Apply a recipe's new files and diffs to `clone`, and return its command's arguments."""
    blocks = re.findall(r"```(\w+)\n(.*?)```", SECTIONS[section], re.DOTALL)
    languages = [language for language, _ in blocks[:-1]]
    assert len(languages) <= (2 if "diff" in languages else 3), "at most two edits or three new files"
    for language, text in blocks[:-1]:
        first, *lines = text.splitlines(keepends=True)
        path = clone / first.split()[1]
        assert path.exists() == (language == "diff")
        if language == "diff":
            old = "".join(line[1:] for line in lines if line[0] != "+")
            assert path.read_text().count(old) == 1
            text = path.read_text().replace(old, "".join(line[1:] for line in lines if line[0] != "-"))
        path.write_text(text)
    return shlex.split(blocks[-1][1])[1:]


@pytest.fixture(scope="module")
def clone(tmp_path_factory, settings_for):
    """A copy of the project with all recipes applied, their runs, and a default run before and after."""
    from hpo_cli import train

    clone = tmp_path_factory.mktemp("clone")
    train("steps=1024", "eval.episodes=0", folder=clone / "before")  # also fills the kernel cache
    for directory in ("hpo_cli", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / directory, clone / directory)
    commands = {section: apply_recipe(section, clone) for section in SECTIONS} | {
        "after": ["train", "steps=1024"]
    }
    commands = [
        [*arguments, "eval.episodes=0", f"hydra.run.dir={name}"] for name, arguments in commands.items()
    ]
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            RUN_COMMANDS_SCRIPT,
            json.dumps([*commands, ["eval", "before", "--episodes", "1"]]),
        ],
        cwd=clone,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(clone), os.environ.get("PYTHONPATH", "")])},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return clone


def read_config(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def load_weights(run):
    return torch.load(run / "checkpoints/latest.pt")["model"]


def test_recipes_have_documented_effects(clone):
    heads = {
        path.parent.name: load_weights(path.parent)["heads.weight"] for path in clone.glob("*/summary.json")
    }
    assert set(heads) == {*SECTIONS, "before", "after"}
    assert torch.equal(heads["before"], heads["after"])

    assert read_config(clone / "A config file")["margin"]["epsilon"] == 0.4
    assert load_weights(clone / "A network")["torso.module.3.weight"].shape == (64, 64)
    assert read_config(clone / "A setting")["agent"]["advantage_limit"] == 0.01
    assert not torch.equal(heads["A setting"], heads["before"])
    assert read_config(clone / "An agent")["agent"]["name"] == "awr"
    assert json.loads((clone / "An agent/summary.json").read_text())["backend"] == "compiled"
