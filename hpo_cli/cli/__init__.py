"""The `hpo` command line: `app` is the entry point, and `commands/` has one module for each subcommand."""
