"""Scalars keep the meaning with which they were typed, or are rejected; interpolations are bounded."""

import pytest

from hpo_cli.config.hydra_context import create_loader
from hpo_cli.config.overrides import parse_overrides
from hpo_cli.config.yaml_loader import load_config_file
from hpo_cli.errors import UsageError


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (path := tmp_path / "config.yaml").write_text(text, encoding="utf-8")
        return load_config_file(path)

    return load


@pytest.fixture(scope="module")
def parse_override():
    loader = create_loader([])
    return lambda text: next(iter(parse_overrides([text], loader).values()))


@pytest.mark.parametrize(
    "text", ["2.50", "09:15", "1:05", "007", "no", "On", "true", "2e3", "0x1F", "2031-04-05"]
)
def test_text_keys_keep_their_spelling(load_text, parse_override, text):
    content = load_text(f"name: {text}\nenv.path: {text}\nhydra:\n  job:\n    env_set:\n      LEVEL: {text}")
    assert content == {"name": text, "env.path": text, "hydra": {"job": {"env_set": {"LEVEL": text}}}}
    assert parse_override(f"+hydra.job.env_set.LEVEL={text}").value() == text
    assert list(parse_override(f"name=choice({text}, b)").sweep_iterator()) == [text, "b"]


def test_schema_converts_ambiguous_scalars_to_the_type_of_their_key(resolve_jobs, write_file, hpo):
    write_file("typed.yaml", "seed: 017\nname: 3.10\nsteps: 2e3\neval: {greedy: yes}\nagent: {hidden: [064]}")
    [settings] = resolve_jobs("-cn", "typed.yaml")
    keys = ("seed", "name", "steps", "eval.greedy", "agent.hidden")
    assert [settings[key] for key in keys] == [17, "3.10", 2000, True, [64]]
    write_file("typed.yaml", "steps: 2:30")
    assert "steps must be an integer" in hpo("train", "-cn", "typed.yaml").err


@pytest.mark.parametrize("text", ["017", "9:15", "1:30.5", "0x1F", "0b11", "no", "ON"])
@pytest.mark.parametrize("template", ["env:\n  kwargs: {a: [%s]}", "\nwrappers: [{Scale: {name: %s}}]"])
def test_ambiguous_env_argument_in_file_raises_usage_error(load_text, template, text):
    with pytest.raises(UsageError, match=f"line 2: .* ambiguous value {text}"):
        load_text(template % text)


def test_unambiguous_env_arguments_keep_their_types(load_text):
    content = load_text("kwargs: {a: '017', b: 1e-3, c: -.5, d: 2031-04-05, on: false, name: 3, e: {0: ~}}")
    expected = {"a": "017", "b": 0.001, "c": -0.5, "d": "2031-04-05", "on": False, "name": 3, "e": {0: None}}
    assert content == {"kwargs": expected}


@pytest.mark.parametrize("text", ["env.kwargs.a=no", "env.kwargs.a=1,off", "env.wrappers=[{W:{a:None}}]"])
def test_ambiguous_env_argument_on_command_line_raises_usage_error(parse_override, text):
    with pytest.raises(UsageError, match="ambiguous value"):
        parse_override(text)


@pytest.mark.parametrize(("text", "expected"), [("'no'", "no"), ("017", "017"), ("9:15", "9:15")])
def test_env_argument_on_command_line_keeps_its_spelling(parse_override, text, expected):
    assert parse_override(f"env.kwargs.a={text}").value() == expected


def test_merge_keys_apply_and_duplicate_keys_are_rejected(load_text):
    content = load_text("a: &a {x: 1, y: 2}\nb: &b {<<: *a, x: 3}\nc: {<<: [*b, *a]}")
    assert content["b"] == content["c"] == {"x": 3, "y": 2}
    with pytest.raises(UsageError, match="line 2: Found the duplicate key seed"):
        load_text("seed: 1\nseed: 2")


def test_package_header_is_read_after_byte_order_mark(resolve_jobs, write_file):
    write_file("c/experiment/short.yaml", "\ufeff# @package _global_\nsteps: 7\n")
    assert resolve_jobs("-cd", "c", "+experiment=short")[0]["steps"] == 7


@pytest.mark.parametrize(
    ("parent", "first_value", "template"),
    [
        ("env.kwargs", "", "'${.v%d}${.v%d}'"),
        ("env.kwargs", "x" * 50_000, "['${..v%d}', '${..v%d}']"),
        ("hydra.job.env_set", "x" * 50_000, "'${oc.select:.v%d,x}${oc.select:.v%d,x}'"),
    ],
    ids=["lookups", "lists", "resolver"],
)
def test_exponential_interpolation_is_rejected(hpo, write_file, parent, first_value, template):
    values = [f"v0: '{first_value}'", *(f"v{index + 1}: {template % (index, index)}" for index in range(18))]
    text = "{" + ", ".join(values) + "}"
    for key in reversed(parent.split(".")):
        text = f"{{{key}: {text}}}"
    write_file("nested.yaml", text)
    result = hpo("train", "-cn", "nested.yaml", "env=gym", "--cfg", "job")
    assert result.code == 2 and "1,000 lookups or 1,000,000 characters" in result.err
