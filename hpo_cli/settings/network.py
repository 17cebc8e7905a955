"""Settings of the layers between an observation and an agent's heads. `conf/network/` documents each key."""

from typing import Literal

from hpo_cli.settings.base import FunctionPath, Settings


class BuiltInNetworkSettings(Settings):
    name: Literal["standard", "strided"]


class CustomNetworkSettings(Settings):
    name: Literal["custom"]
    fn: FunctionPath


NetworkSettings = BuiltInNetworkSettings | CustomNetworkSettings
