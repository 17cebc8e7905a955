"""Runs from before and after an edit of code."""

import pytest

from hpo_cli.reports.loading import load_results

CUSTOM_CLASSIFIER = {"classifier": "custom", "classifier__fn": "mine.f"}
CUSTOM_ENV = {"env": "gym", "env__id": "shop:Shop-v0"}


def list_group_sizes(groups):
    return sorted(len(group.results) for group in groups)


@pytest.mark.parametrize("edited_file", ["mine.py", "helper.py"])
def test_edited_user_function_creates_separate_method(write_run, run_report, read_table, edited_file):
    files = {"mine.py": "1", "helper.py": "1"}
    for seed, digest in [(0, "1"), (1, "1"), (1, "2")]:
        write_run(float(digest), seed=seed, code={"user": files | {edited_file: digest}}, **CUSTOM_CLASSIFIER)
    assert f"an edit of {edited_file} are scored separately" in run_report().out
    assert [(row["n"], row["mean"]) for row in read_table("scores")] == [("1", "2.0"), ("2", "1.0")]
    assert {row["method"] for row in read_table("scores")} == {
        f"hpo mine.f wae {row['code']}" for row in read_table("code")
    }


def test_edited_user_env_creates_separate_task(write_run, load_groups):
    write_run(agent="ppo", code={"user": {"shop.py": "1"}}, **CUSTOM_ENV)
    write_run(agent="a2c", code={"user": {"shop.py": "2"}}, **CUSTOM_ENV)
    write_run(code={"user": {"shop.py": "2", "mine.py": "1"}}, **CUSTOM_ENV, **CUSTOM_CLASSIFIER)
    write_run(code={"user": {"mine.py": "1"}}, **CUSTOM_CLASSIFIER)
    custom, on_breakout, ppo, a2c = load_groups()
    assert custom.task == a2c.task != ppo.task
    assert custom.method == on_breakout.method


def test_unrecorded_user_code_is_scored_separately(write_run, load_groups):
    write_run(seed=0, **CUSTOM_CLASSIFIER)
    write_run(seed=1, code={"user": {"mine.py": "1"}}, **CUSTOM_CLASSIFIER)
    assert "hpo mine.f wae code=unrecorded" in [group.method.label for group in load_groups()]


def test_runs_are_pooled_across_versions_but_not_across_edits(write_run, load_groups):
    write_run(seed=0)
    write_run(seed=1, code={"version": "1.0", "ours": "aaaaaa"})
    write_run(seed=2, code={"version": "1.1", "ours": "bbbbbb"})
    assert list_group_sizes(load_groups()) == [3]
    write_run(seed=3, code={"version": "1.1", "ours": "cccccc"})
    assert list_group_sizes(load_groups()) == [1, 1, 2]


def test_versions_with_different_results_for_one_seed_are_separated(write_run, load_groups):
    for seed in range(2):
        write_run(1.0, seed=seed)
    write_run(2.0, seed=1, code={})
    labels = {group.method.label: len(group.results) for group in load_groups()}
    assert labels == {"hpo ratio wae release=unrecorded": 2, "hpo ratio wae release=1.0": 1}


def test_rounding_difference_between_versions_is_ignored(write_run, load_groups):
    write_run(l1=[(1000, 100, 0.5)])
    write_run(l1=[(1000, 100, 0.5 + 1e-7)], code={})
    assert list_group_sizes(load_groups()) == [1]


def test_records_separate_edited_code(write_run, run_report, tmp_path):
    for digest in "12":
        write_run(code={"user": {"mine.py": digest}}, **CUSTOM_CLASSIFIER)
    run_report("--records", "records")
    assert (
        len({result.settings["code"] for result in load_results([tmp_path / "records"]).results.values()})
        == 2
    )


def test_file_shared_with_env_separates_function_on_other_env(write_run, load_groups):
    write_run(agent="ppo", code={"user": {"shop.py": "1", "common.py": "1"}}, **CUSTOM_ENV)
    for seed in range(2):
        write_run(seed=seed, code={"user": {"mine.py": "1", "common.py": str(seed)}}, **CUSTOM_CLASSIFIER)
    assert list_group_sizes(load_groups()) == [1, 1, 1]
