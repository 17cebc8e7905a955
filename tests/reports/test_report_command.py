import html
import itertools
import subprocess
import sys

import pytest
from PIL import Image

NAME_WITH_MARKUP = r"=SUM(A1) <b>&_50% [red]$\x{$ |#"


def test_grid_sweep_produces_curves_heat_map_and_self_contained_page(
    write_run, run_report, read_table, tmp_path
):
    for classifier, variant, seed in itertools.product(["ratio", "log"], ["wae", "ce"], range(2)):
        write_run(seed + 10.0 * (classifier == "log"), classifier=classifier, variant=variant, seed=seed)
    assert run_report().code == 0
    for figure in ("curves", "grid"):
        assert Image.open(tmp_path / "out" / f"{figure}.png").width > 800
        assert (tmp_path / "out" / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("data:image/png;base64,") == page.count("<img") == 1
    assert "<span>hpo log wae (n=2)</span>" in page
    best = read_table("scores")[0]
    assert (best["method"], best["n"], best["mean"]) == ("hpo log wae", "2", "10.5")
    assert not (tmp_path / "out" / "chances.csv").exists()


def test_unfinished_runs_are_listed_and_not_scored(write_run, run_report, read_table, tmp_path):
    write_run(5.0, seed=0)
    write_run(None, seed=1, status="failed", rows=[], error="out of memory")
    write_run(100.0, seed=2, status="interrupted")
    write_run(100.0, seed=3, status="running")
    write_run(None, seed=4, rows=[])
    (write_run(seed=5) / "episodes.csv").write_text("step,return,length,truncated\n1,x,1,0\n")
    (write_run(seed=6) / "summary.json").write_text("")
    (tmp_path / "runs" / "a.record.json").write_text('{"format": 1}')
    result = run_report()
    assert result.code == 0
    assert "at step 0: out of memory" in result.out
    assert [(row["n"], row["mean"]) for row in read_table("scores")] == [("1", "5.0")]
    states = sorted(row["state"] for row in read_table("left_out"))
    assert states == ["dead", "failed", "interrupted", "no score", *["unreadable"] * 3]


def test_report_is_built_without_finished_runs(write_run, run_report, read_table):
    write_run(None, status="failed", rows=[])
    assert run_report().code == 0
    assert len(read_table("left_out")) == 1


def test_caption_mentions_incomplete_curves(write_run, run_report, tmp_path):
    write_run(seed=0)
    write_run(seed=1, rows=[(500, 1.0), (1000, 1.0)])
    run_report()
    assert "not every seed has data" in (tmp_path / "out" / "report.html").read_text()


def test_run_name_is_escaped_in_every_format(write_run, run_report, read_table, tmp_path):
    write_run(2.0, name=NAME_WITH_MARKUP)
    write_run(1.0, name="\x1b[2Jother\n")
    result = run_report()
    assert f"{NAME_WITH_MARKUP}: hpo ratio" in result.out
    assert "\x1b" not in result.out
    assert read_table("scores")[0]["method"] == f"'{NAME_WITH_MARKUP}: hpo ratio wae"
    page, markdown, latex = (
        (tmp_path / "out" / name).read_text() for name in ("report.html", "report.md", "scores.tex")
    )
    assert html.escape(NAME_WITH_MARKUP) in page
    assert "<b>" not in page
    assert r"=SUM(A1) \<b\>\&\_50% \[red\]\$\\x{\$ \|#" in markdown
    assert r"\textless{}b\textgreater{}\&\_50\% {[}red{]}\$\textbackslash{}x\{\$ \textbar{}\#" in latex


def test_search_ranking_has_row_per_trial(write_run, run_report, read_table):
    for trial, env in itertools.product(range(40), ["asterix", "breakout"]):
        settings = {"agent__gamma": 0.9 + trial / 1000, "agent__learning_rate": (trial + 1) / 1000}
        write_run(50.0 - abs(trial - 17), env=env, agent__vf_coef=trial / 100, **settings)
    result = run_report()
    ranking = read_table("ranking")
    assert (len(ranking), ranking[0]["method"], ranking[0]["IQM"]) == (
        40,
        "hpo ratio wae gamma=0.917 learning_rate=0.018 vf_coef=0.17",
        "1.0",
    )
    best_settings = set(read_table("settings")[0]["settings"].split())
    assert {"agent.gamma=0.917", "agent.learning_rate=0.018", "agent.vf_coef=0.17"} <= best_settings
    assert "Final scores" not in result.out
    assert len(result.out.splitlines()) < 70


@pytest.mark.parametrize("offset", [0.0, -10.0])
def test_ranking_caption_mentions_shift_of_negative_returns(write_run, run_report, offset):
    for score, (classifier, env) in enumerate(itertools.product(["ratio", "log"], ["asterix", "breakout"])):
        write_run(offset + score + 1, classifier=classifier, env=env)
    assert ("negative returns" in " ".join(run_report().out.split())) == (offset < 0)


def test_records_produce_same_report_as_runs(write_run, run_report, hpo, tmp_path):
    for seed in range(2):
        write_run(seed + 1.0, seed=seed)
    run_report("--records", str(tmp_path / "records"))
    assert hpo("report", str(tmp_path / "records"), "--out", str(tmp_path / "from_records")).code == 0
    assert (tmp_path / "from_records" / "report.html").read_text() == (
        tmp_path / "out" / "report.html"
    ).read_text()


def test_user_file_is_not_overwritten(write_run, run_report, tmp_path):
    write_run(None, status="failed")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "report.md").write_text("mine")
    result = run_report()
    assert result.code == 2
    assert "report.md" in result.err
    assert {path.name: path.read_text() for path in (tmp_path / "out").iterdir()} == {"report.md": "mine"}


def test_new_report_replaces_only_previous_report_files(write_run, run_report, tmp_path):
    failed = write_run(None, status="failed")
    run_report()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    (failed / "config.yaml").unlink()
    write_run()
    assert run_report().code == 0
    assert (tmp_path / "out" / "notes.txt").exists()
    assert not (tmp_path / "out" / "left_out.csv").exists()


def test_directory_without_runs_is_rejected(run_report, tmp_path):
    assert "is not a directory" in run_report().err
    (tmp_path / "runs").mkdir()
    assert (run_report().code, (tmp_path / "out").exists()) == (2, False)


def test_report_imports_neither_torch_nor_user_modules(write_run, tmp_path):
    (tmp_path / "mine.py").touch()
    write_run(classifier="custom", classifier__fn="mine.f", env="gym", env__id="mine:Game-v0")
    code = (
        "import atexit, sys; from hpo_cli.cli.app import main; sys.argv = ['hpo', 'report', 'runs'];"
        "atexit.register(lambda: print({'torch', 'numba', 'mine'} & set(sys.modules))); main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert "hpo mine.f" in result.stdout
    assert result.stdout.endswith("set()\n")


def test_run_with_truncated_log_is_excluded(write_run, run_report, read_table):
    episodes = write_run(seed=0) / "episodes.csv"
    episodes.write_text("".join(episodes.read_text().splitlines(keepends=True)[:50]))
    run_report()
    [row] = read_table("left_out")
    assert f"{episodes} has lost rows" in row["cause"]


def test_metric_is_plotted_from_runs_and_records(write_run, run_report, hpo, tmp_path):
    write_run(
        metric_rows=[(500, 9, "policy/kl", 0.25), (1000, 20, "policy/kl", "nan"), (1000, 20, "other", 1)]
    )
    write_run(agent="rainbow")
    unknown = run_report("--metric", "policy/lk")
    assert (unknown.code, (tmp_path / "out").exists()) == (2, False)
    assert "other, policy/kl" in unknown.err
    run_report("--records", "records")
    assert "only the tags that --metric named" in hpo("report", "records", "--metric", "policy/kl").err
    assert (
        "runs of rainbow have no policy/kl" in run_report("--records", "records", "--metric", "policy/kl").out
    )
    assert hpo("report", "records", "--metric", "policy/kl", "--out", "from_records").code == 0
    page = (tmp_path / "from_records" / "report.html").read_text()
    assert (page.count("<img"), len(list((tmp_path / "records").iterdir()))) == (2, 2)
    assert page == (tmp_path / "out" / "report.html").read_text()


def test_setting_name_is_escaped_and_wraps_between_words(write_run, run_report, tmp_path):
    write_run(agent="hpo", **{"agent__<b>_x": 1})
    write_run(agent="ppo", **{"agent__<b>_x": 2})
    run_report()
    assert "<td>agent.<wbr>&lt;b&gt;_<wbr>x</td>" in (tmp_path / "out/report.html").read_text()
