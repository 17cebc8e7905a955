"""The tables that state what ran, and how the methods differ."""

import shlex
from pathlib import Path

import pytest

from hpo_cli.experiments.jobs import to_record_settings
from hpo_cli.reports.differences import build_difference_tables, build_label_table
from hpo_cli.reports.groups import group_results
from hpo_cli.reports.keys import compute_job_key
from hpo_cli.reports.loading import load_results
from hpo_cli.reports.results import RunResult
from hpo_cli.reports.settings_tables import build_settings_tables


@pytest.fixture
def build_groups(settings_for):
    def build_seed_groups(*commands):
        jobs = [to_record_settings(settings_for(*shlex.split(command))) for command in commands]
        return group_results(RunResult(settings=job, seconds=1, finals={}, curves={}) for job in jobs)

    return build_seed_groups


def assert_listed_settings_reproduce_runs(groups, settings_for):
    _, methods, tasks = (dict(table.rows) for table in build_settings_tables(groups, []))
    for group in groups:
        expected = group.results[-1].settings
        overrides = shlex.split(f"{methods[group.method.label]} {tasks[group.task.label]}")
        actual = to_record_settings(settings_for(*overrides, f"seed={expected['seed']}"))
        assert compute_job_key(actual) == compute_job_key(expected)
        assert actual["name"] == expected["name"]


def test_listed_settings_reproduce_the_tuned_records(settings_for):
    groups = group_results(load_results([Path(__file__).parents[2] / "results" / "tuned"]).results.values())
    assert_listed_settings_reproduce_runs(groups, settings_for)
    shared = dict(build_settings_tables(groups, [])[0].rows)
    assert "preset=tuned" in shared["run"] and "env.actions=minimal" in shared["environment"]
    assert "env=" not in shared["environment"]


def test_listed_settings_reproduce_runs_of_every_agent(build_groups, settings_for):
    groups = build_groups(
        "objective=sapo agent.hidden=[8,8] stop_at=3",
        "agent=rainbow agent.noisy=false env=freeway",
        "agent=a2c env=gridworld episodes=50",
        "agent=tabular env=gridworld",
        """agent=ppo env.id=Pendulum-v1 env.kwargs.g=9.5 agent.ent_coef_final=null "name=it's 1,2" """
        "'env.wrappers=[FlattenObservation,{ClipReward:{min_reward:-1,max_reward:1}}]'",
        "env.id=FrozenLake-v1 env.kwargs.map_name=8x8 env.kwargs.is_slippery=false name=007",
    )
    assert_listed_settings_reproduce_runs(groups, settings_for)


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["preset=tuned", "preset=tuned agent=ppo"], [["agent.critic", "q", "v"]]),
        (["preset=tuned agent.critic=auto", "preset=tuned agent=ppo"], []),
        (
            ["preset=tuned agent.critic=auto classifier=log", "preset=tuned agent=ppo agent.clip_range=0.1"],
            [["classifier", "log", "ratio"], ["margin.epsilon", "0.25", "0.1"]],
        ),
        (["name=a agent.critic=auto", "name=b agent.critic=q"], []),  # labels=q needs the Q head anyway
        (
            ["name=a variant=wae", "name=b variant=wce margin.epsilon=0.3"],
            [["margin", "adaptive", "constant"], ["margin.alpha", "0.5", ""], ["margin.epsilon", "", "0.3"]],
        ),
    ],
)
def test_difference_table_lists_only_effective_settings(build_groups, commands, expected):
    [table] = build_difference_tables(build_groups(*commands))
    assert table.rows == expected


def test_settings_of_only_one_agent_are_not_listed_as_differences(build_groups):
    [table] = build_difference_tables(build_groups("agent=ppo", "agent=rainbow"))
    assert all(all(row) for row in table.rows)
    assert ["agent.batch_size", "512", "32"] in table.rows
    assert "only one agent has" in table.caption


def test_truncated_label_lists_its_distinguishing_settings(write_run, load_groups):
    for value in (1, 2):
        write_run(**{f"agent__setting_{index}": value for index in range(12)})
    expected = [" ".join(f"agent.setting_{index}={value}" for index in range(12)) for value in (1, 2)]
    assert [sorted(row[1].split()) for row in build_label_table(load_groups(), []).rows] == [
        sorted(text.split()) for text in expected
    ]
