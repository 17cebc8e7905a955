"""Start-up work common to all jobs. The fork server imports this module once, before it forks a worker."""

import gc
from importlib import import_module
from pkgutil import walk_packages

from numba.core.registry import cpu_target

import_module("hpo_cli.runs.runner")
for _package in ("hpo_cli.agents", "hpo_cli.factory", "hpo_cli.kernels"):
    for _module in walk_packages(import_module(_package).__path__, f"{_package}."):
        import_module(_module.name)
cpu_target.target_context.refresh()  # Otherwise each worker does this when it loads its first kernel.
gc.freeze()  # A garbage collection in a worker would copy every page that it shares with the server.
