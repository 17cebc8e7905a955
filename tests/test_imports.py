"""Import rules that the layer contract in pyproject.toml cannot express."""

import subprocess
import sys

import grimp


def test_imports_are_never_mutual():
    graph = grimp.build_graph("hpo_cli", cache_dir=None)  # Includes type-only and function-level imports.
    mutual_imports = [
        (importer, imported)
        for importer in sorted(graph.modules)
        for imported in graph.find_modules_directly_imported_by(importer)
        if importer < imported and graph.direct_import_exists(importer=imported, imported=importer)
    ]
    assert mutual_imports == []


def test_help_imports_no_heavy_library():
    script = (
        "import atexit, sys; from hpo_cli.cli.app import main;"
        "atexit.register(lambda: print({'torch', 'numpy', 'numba', 'hydra'} & set(sys.modules)));"
        "main(['--help'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "reproduce" in result.stdout and result.stdout.endswith("set()\n")
