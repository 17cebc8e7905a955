"""The entry point through which `worker.py` calls `hpo train`."""

from hpo_cli.cli.app import main


def run_benchmark(arguments: list[str]) -> None:
    """Train one run. The measurements are in its summary.json."""
    try:
        main(["train", *arguments])
    except SystemExit as exit_request:
        if exit_request.code:
            raise
