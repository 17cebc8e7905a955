"""Call a module's `run_benchmark` for each JSON line of arguments on stdin, so that it is imported once."""

import io
import json
import sys
from contextlib import redirect_stdout
from importlib import import_module

program = import_module(sys.argv[1])
for line in sys.stdin:
    with redirect_stdout(io.StringIO()):
        response = program.run_benchmark(json.loads(line))
    print(json.dumps(response), flush=True)
