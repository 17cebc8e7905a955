"""The manual's examples run as printed, apart from their budgets, and its links resolve."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("results/**/*.md")])
CODE_BLOCK = re.compile(r"```(?P<language>\w+)\n(?P<code>.*?)```", re.DOTALL)
# These install packages or start a server.
SKIPPED_PROGRAMS = {"pip", "python3", "tensorboard"}
STEP_DIVISOR = 50
DEFAULT_STEPS = 1024


def reduce_budget(arguments):
    """Return the arguments of an `hpo` command with fewer steps, seeds and evaluation episodes."""
    reduced = [
        re.sub(r"^steps=(\d+)$", lambda match: f"steps={int(match[1]) // STEP_DIVISOR}", argument)
        for argument in arguments
    ]
    reduced = [re.sub(r"^seed=range\(\d+\)$", "seed=range(1)", argument) for argument in reduced]
    if reduced[0] == "train" and "agent=tabular" not in reduced:
        reduced.append("eval.episodes=1")
        if not any(argument.startswith("steps=") for argument in reduced):
            reduced.append(f"steps={DEFAULT_STEPS}")
    return reduced + {"eval": ["--episodes=2"], "play": ["--steps=5"]}.get(reduced[0], [])


def run_command(hpo, program, *arguments):
    """Run one shell command of a page in this process. For `make`, check that its target exists."""
    if program == "hpo":
        result = hpo(*reduce_budget(arguments))
        assert result.code == 0, (arguments, result.err)
    elif program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    else:
        assert program in SKIPPED_PROGRAMS


def run_page(hpo, page):
    """Run each code block of `page` in the working directory, and return the Python namespace."""
    namespace = {}
    for block in CODE_BLOCK.finditer((ROOT / page).read_text(encoding="utf-8")):
        if block["language"] == "python":
            exec(block["code"], namespace)
        else:
            for line in block["code"].replace("\\\n", "").splitlines():
                run_command(hpo, *shlex.split(line, comments=True))
    return namespace


def read_prose(path):
    """Return the text of a Markdown file without its code blocks."""
    return re.sub(r"```.*?```", "", path.read_text(encoding="utf-8"), flags=re.DOTALL)


def list_anchors(path):
    """Return the anchors that GitHub generates for the headings of a Markdown file."""
    headings = re.findall(r"^#+ (.+)$", read_prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def list_links(page):
    """Return `(path, anchor)` for each relative link and image of `page`."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read_prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def test_readme_commands_succeed(hpo):
    run_page(hpo, "README.md")
    assert Path("outputs/report/report.html").exists()


def test_quickstart_commands_succeed(hpo):
    namespace = run_page(hpo, "docs/quickstart.md")
    assert namespace["episode_return"] > 0
    assert Path("outputs/breakout/report/report.html").exists()
    assert Path("breakout.gif").exists()


def test_readme_links_to_every_docs_page():
    linked_paths = {path for path, _ in list_links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - linked_paths == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert broken_links == []


def test_source_names_only_existing_pages():
    sources = [*ROOT.glob("hpo_cli/**/*.py"), *ROOT.glob("conf/**/*.yaml")]
    missing_pages = [
        (source, page)
        for source in sources
        for page in re.findall(r"\b(?:docs|results)/[\w/-]+\.md", source.read_text(encoding="utf-8"))
        if not (ROOT / page).exists()
    ]
    assert missing_pages == []
