"""`hpo train`."""

from typing import Any

import typer

from hpo_cli.cli.commands.options import Overrides


def run_command(context: typer.Context, arguments: Overrides = None) -> None:
    """Train one run or, with -m, a sweep on all cores.

    \b
      hpo train env=breakout classifier=log
      hpo train env=gym env.id=CartPole-v1 agent=ppo
      hpo train -m classifier=ratio,log variant=wae,ce seed=0,1,2 steps=1e6
      hpo train -m trials=20 'agent.learning_rate=tag(log,interval(1e-4,1e-2))'

    `hpo list` shows the choices. The arguments are Hydra overrides, and Hydra's flags apply:

    \b
      -m, --multirun           run every combination of the listed values
      -c, --cfg job            print the settings instead of training
      -cn, --config-name FILE  read settings from your own YAML file
      -cd, --config-dir DIR    also search DIR for config files
      -sc install=bash         tab completion: eval "$(hpo train -sc install=bash)"
      --hydra-help             list the other flags
    """
    if arguments and arguments[0] in ("-sc", "--shell-completion"):
        from hpo_cli.cli.completion import print_completion

        root_group: Any = context.find_root().command
        print_completion(arguments[1:], root_group.list_commands(context))
        return
    from hpo_cli.cli.launch import launch_training

    raise typer.Exit(launch_training(arguments or [], ["hpo", "train", *(arguments or [])]))
