"""Machines with an ASCII locale or no display."""

import io
import os
from contextlib import redirect_stdout

import pytest
import yaml

from hpo_cli.errors import UsageError
from hpo_cli.utils import rendering
from hpo_cli.utils.formatting import parse_path


def test_path_that_locale_cannot_encode_raises_usage_error(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="PYTHONUTF8=1"):
        patch.setattr(os, "fsencode", lambda text: text.encode("ascii"))
        parse_path("runs/größe")


@pytest.mark.parametrize(
    ("variables", "libraries", "expected"),
    [
        ({}, ["EGL", "OSMesa"], "egl"),
        ({}, ["OSMesa"], "osmesa"),
        ({}, [], None),
        ({"DISPLAY": ":0"}, ["EGL"], None),
        ({"MUJOCO_GL": "glfw"}, ["EGL"], "glfw"),
    ],
)
def test_headless_backend_is_selected_only_without_display(monkeypatch, variables, libraries, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment := dict(variables))
        patch.setattr("sys.platform", "linux")
        patch.setattr(rendering, "find_library", libraries.__contains__)
        rendering.select_headless_backend()
    assert environment.get("MUJOCO_GL") == expected


def test_config_printed_in_ascii_reads_back_unchanged(hpo):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as stdout:
        hpo("train", "name=größe", "--cfg", "job")
    stdout.seek(0)
    assert yaml.safe_load(stdout)["name"] == "größe"
