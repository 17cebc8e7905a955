"""`hpo list`."""

from pathlib import Path
from typing import Annotated

import typer

from hpo_cli.errors import UsageError

_PRESET_DESCRIPTIONS = {
    "paper": "The paper's settings (Table 1)",
    "tuned": "Higher scores on MinAtar, for hpo and ppo",
}
ConfigDirectory = Annotated[
    Path | None, typer.Option("--config-dir", "-cd", metavar="DIR", help="Also list the config files in DIR.")
]


def run_command(config_directory: ConfigDirectory = None) -> None:
    """Show the environments, agents, networks, objectives and their parts, variants and presets."""
    from hpo_cli.config.defaults import get_builtin_defaults
    from hpo_cli.config.error_messages import convert_config_errors
    from hpo_cli.config.files import list_options, read_description
    from hpo_cli.config.schema import GROUPS
    from hpo_cli.settings.objective import VARIANTS

    if config_directory and not config_directory.is_dir():
        raise UsageError(f"The config directory {config_directory} does not exist.")
    config_directories = [config_directory] if config_directory else []
    with convert_config_errors():
        default_values = get_builtin_defaults().compose({})
        sections = {
            group: {
                name: read_description(file) for name, file in list_options(group, config_directories).items()
            }
            for group in (*GROUPS, "objective")
        }
    sections["variant"] = {name: "margin={} weight={}".format(*parts) for name, parts in VARIANTS.items()}
    sections["preset"] = _PRESET_DESCRIPTIONS
    for key, section in sections.items():
        for name, text in section.items():
            is_default = name in (default_values.get(key), default_values.get(f"{key}.name"))
            print(f"{f'{key}={name}':21} {text}{' (default)' * is_default}".rstrip())
        print()
    print("`hpo train --cfg job` shows every setting. Add agent=ppo or env=gym for their settings.")
