"""The schema of every setting: its type, range and scope. The defaults are in `conf/`."""
