"""A YAML loader and dumper that agree on the floats that YAML 1.1 leaves as strings: `1e-3` and `-.5`."""

import re

import yaml


class ConfigLoader(yaml.SafeLoader):
    """Resolves those scalars as floats."""


class ConfigDumper(yaml.CSafeDumper):
    """Quotes each string that `ConfigLoader` would resolve as a float."""


for _class in (ConfigLoader, ConfigDumper):
    _class.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"[-+]?(?:\.\d+|(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)[eE][-+]?\d+)$"),
        list("-+.0123456789"),
    )
