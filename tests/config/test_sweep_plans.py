"""The jobs of a sweep and their names."""

import math

from hpo_cli.config.plan import plan_sweep
from hpo_cli.config.run_names import format_job_names

SEARCH_SPACE = [
    "agent.learning_rate=tag(log,interval(1e-5,1e-1))",
    "agent.n_epochs=int(interval(1,3))",
    "agent.gamma=interval(0.99,0.999)",
    "classifier=log,root",
]


def list_job_names(*overrides):
    return [job.name for job in plan_sweep(overrides).jobs]


def test_variant_sweep_equals_margin_and_weight_sweep():
    classifiers = "classifier=ratio,log,root,sub,square"
    by_variant = plan_sweep([classifiers, "variant=wae,ae,wce,ce"]).jobs
    by_components = plan_sweep([classifiers, "margin=adaptive,constant", "weight=advantage,unit"]).jobs
    assert len(by_variant) == 20
    assert [job.settings for job in by_variant] == [job.settings for job in by_components]


def test_job_names_list_swept_keys_in_canonical_order():
    assert list_job_names("seed=0,1", "steps=1e3", "variant=ce,wae", "classifier=log,root")[0] == (
        "classifier=log,variant=ce,seed=0"
    )
    assert list_job_names("agent.hidden=[8,8],16") == ["agent.hidden=8x8", "agent.hidden=16"]
    assert list_job_names("steps=10") == ["seed=0"]


def test_job_names_are_sanitized_bounded_and_distinct():
    texts = ["a/b", "a b", "A B", "../..", "é" * 300, "é" * 301]
    actual = format_job_names([{"env.path": text, "seed": 7} for text in texts])
    assert len({name.casefold() for name in actual}) == len(texts)
    for name in actual:
        assert "/" not in name and len(name.encode()) <= 160 and name.endswith(",seed=7")


def test_jobs_without_swept_key_are_deduplicated():
    plan = plan_sweep(["variant=wae,ce", "margin.alpha=0.3,0.5"])
    expected = ["variant=wae,margin.alpha=0.3", "variant=wae,margin.alpha=0.5", "variant=ce"]
    assert [job.name for job in plan.jobs] == expected
    assert "margin.alpha applies to only some jobs" in plan.notes[0]
    expected = ["agent=hpo,classifier=ratio", "agent=hpo,classifier=log", "agent=ppo"]
    assert list_job_names("agent=hpo,ppo", "classifier=ratio,log") == expected
    assert len(list_job_names("agent=rainbow", "agent.noisy=true,false", "agent.noise_scale=0.1,0.5")) == 3


def test_random_search_crosses_trials_with_seeds_and_envs():
    jobs = plan_sweep(["trials=3", *SEARCH_SPACE, "seed=0,1", "env=asterix,freeway"]).jobs
    by_trial = {}
    for job in jobs:
        by_trial.setdefault(job.settings.agent, set()).add((job.settings.env.name, job.settings.seed))
    assert [len(conditions) for conditions in by_trial.values()] == [4, 4, 4]


def test_random_search_is_reproducible_and_extensible():
    three_trials = list_job_names("trials=3", *SEARCH_SPACE)
    assert list_job_names("trials=5", *reversed(SEARCH_SPACE))[:3] == three_trials
    assert set(list_job_names("trials=3", "search_seed=1", *SEARCH_SPACE)).isdisjoint(three_trials)


def test_samples_cover_intervals_uniformly():
    agents = [job.settings.agent for job in plan_sweep(["trials=400", *SEARCH_SPACE]).jobs]
    decades = [math.floor(math.log10(agent.learning_rate)) for agent in agents]
    assert all(70 < decades.count(decade) < 130 for decade in (-5, -4, -3, -2))
    assert all(100 < [agent.n_epochs for agent in agents].count(n) < 170 for n in (1, 2, 3))
    assert all(0.99 <= agent.gamma <= 0.999 for agent in agents)
    assert len({agent.gamma for agent in agents}) > 200


def test_ignored_budget_reverts_to_default():
    sweep = ["env=gridworld", "agent=tabular", "agent.advantages=exact,sampled", "episodes=5"]
    budgets = [(job.settings.steps, job.settings.episodes) for job in plan_sweep(sweep).jobs]
    assert budgets == [(1000, None), (None, 5)]
