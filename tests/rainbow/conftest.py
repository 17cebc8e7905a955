import numpy as np
import pytest

from hpo_cli.envs.minatar.specs import Rules
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.factory.agents import create_agent_factory
from hpo_cli.factory.context import RunContext


@pytest.fixture(scope="session")
def create_rainbow(settings_for):
    """Return a factory of agents with `changes` to the defaults. `envs` is a game or `envs(n_envs, seed)`."""
    run = settings_for("agent=rainbow")
    defaults = run.agent.model_copy(update={"warmup_steps": 0, "replay_size": 500})

    def create_agent(envs="breakout", compiled=False, seed=0, minimal=False, **changes):
        settings = type(defaults)(**{**defaults.model_dump(), **changes})
        env_seed, agent_seed = np.random.SeedSequence(seed).spawn(2)
        if isinstance(envs, str):
            rules = Rules(minimal, sticky=0.1, ramping=True, max_episode_steps=30)
            envs = MinAtarVectorEnv(envs, settings.n_envs, env_seed, rules)
        else:
            envs = envs(settings.n_envs, env_seed)
        context = RunContext(
            run.model_copy(update={"agent": settings}), backend="compiled" if compiled else "plain"
        )
        factory = create_agent_factory(context.settings, context.envs.task._replace(spaces=envs.spaces))
        agent = factory.create_agent(context, envs, agent_seed)
        assert not context.notes
        return agent

    return create_agent
