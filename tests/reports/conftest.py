import csv
import itertools
import json
import zlib

import pytest
import yaml

from hpo_cli.reports.groups import group_results
from hpo_cli.reports.loading import load_results
from hpo_cli.settings.objective import VARIANTS


def build_config(changes):
    """Return a stored config with only a few of the agent's keys, and `changes` applied."""
    changes = dict(changes)
    agent, env = changes.pop("agent", "hpo"), changes.pop("env", "breakout")
    config = {
        "env": {"name": env} | ({"size": 4} if env == "gridworld" else {"sticky": 0.1}),
        "agent": {"name": agent, "gamma": 0.99, "learning_rate": 2.5e-4, f"only_{agent}": 1},
        **dict.fromkeys(["classifier", "margin", "weight", "variant", "episodes", "name", "workers"]),
        **{"preset": "paper", "backend": "auto", "device": "auto", "steps": 1000, "seed": 0},
        "log": {"every": None},
    }
    if agent == "hpo":
        variant = changes.pop("variant", "wae")
        margin, weight = VARIANTS[variant]
        config["classifier"] = {"name": changes.pop("classifier", "ratio")}
        config["margin"] = {"name": margin} | ({"alpha": 0.5} if margin == "adaptive" else {"epsilon": 0.1})
        config |= {"weight": {"name": weight}, "variant": variant}
    for key, value in changes.items():
        *parents, leaf = key.split("__")
        (config.setdefault(parents[0], {}) if parents else config)[leaf] = value
    config |= {"variant": None} if changes.get("margin") else {}
    return config


@pytest.fixture
def write_run(tmp_path):
    """Return a function that writes a run under `tmp_path / "runs"`. In a setting's name, `__` is a dot."""
    run_numbers = itertools.count()

    def write_run_directory(
        score=1.0,
        *,
        status="finished",
        rows=None,
        l1=None,
        metric_rows=(),
        code=None,
        summary_fields=None,
        **changes,
    ):
        error = changes.pop("error", None)
        config = build_config(changes)
        run_directory = tmp_path / "runs" / f"{next(run_numbers):04}"
        run_directory.mkdir(parents=True)
        steps = config["steps"] or 1000
        rows = [(step, score) for step in range(10, steps + 1, 10)] if rows is None else rows
        points = [(step, episodes, "exact/l1", value) for step, episodes, value in l1 or []] + list(
            metric_rows
        )
        tables = {
            "episodes.csv": "step,return,length,truncated\n" + "".join(f"{x},{y},10,0\n" for x, y in rows),
            "metrics.csv": "step,episodes,tag,value\n"
            + "".join("{},{},{},{}\n".format(*point) for point in points),
        }
        summary = {"format": 1, "status": status, "steps": rows[-1][0] if rows else 0, "seconds": 2.0}
        summary |= {"episodes": len(rows), "final_return": score, "backend": "compiled", "error": error}
        summary["tables"] = {name: [len(text), zlib.crc32(text.encode())] for name, text in tables.items()}
        summary |= ({"l1": l1[-1][2]} if l1 else {}) | (summary_fields or {})
        files = tables | {"config.yaml": yaml.safe_dump(config), "summary.json": json.dumps(summary)}
        if code is not None:
            files["provenance.json"] = json.dumps({"code": {"version": "1.0", "ours": "aaaaaa"} | code})
        for name, text in files.items():
            (run_directory / name).write_text(text)
        return run_directory

    return write_run_directory


@pytest.fixture
def load_groups(tmp_path):
    return lambda: group_results(load_results([tmp_path]).results.values())


@pytest.fixture
def run_report(hpo, tmp_path):
    return lambda *options: hpo("report", str(tmp_path / "runs"), "--out", str(tmp_path / "out"), *options)


@pytest.fixture
def read_table(tmp_path):
    return lambda name: list(csv.DictReader((tmp_path / "out" / f"{name}.csv").read_text().splitlines()))
