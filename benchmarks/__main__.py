"""Time `hpo` and its peers on one core of an idle Linux machine, and print Markdown tables."""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks import commands, training
from benchmarks.harness import BenchmarkRunner

SECTIONS = {
    name.removeprefix("benchmark_"): function
    for module in (training, commands)
    for name, function in vars(module).items()
    if name.startswith("benchmark_")
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "make bench",
        description=__doc__,
        epilog="\n".join(f"{name:12}{section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sections", nargs="*", help="which to run; all by default")
    parser.add_argument("--jax-python", help="an interpreter with peers/requirements.txt, for JAX and SBX")
    parser.add_argument("--tiny", action="store_true", help="a smoke test; the timings are meaningless")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"{', '.join(unknown)} is not one of {', '.join(SECTIONS)}")
    with (
        tempfile.TemporaryDirectory() as scratch_directory,
        closing(BenchmarkRunner(Path(scratch_directory), arguments.jax_python, arguments.tiny)) as runner,
    ):
        for name in arguments.sections or SECTIONS:
            start = time.monotonic()
            SECTIONS[name](runner)
            print(f"({name} took {time.monotonic() - start:.0f} s)", file=sys.stderr)


main()
