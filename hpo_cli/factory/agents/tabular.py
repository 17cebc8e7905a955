"""The tabular agent's factory."""

from collections.abc import Iterator

import numpy as np

from hpo_cli.errors import UsageError
from hpo_cli.factory.agents.base import AgentFactory, BuildContext
from hpo_cli.protocols import Actor, Agent, VectorEnv
from hpo_cli.settings.agents.tabular import TabularSettings
from hpo_cli.settings.objective import check_nonzero_gradient

_BYTES_PER_STEP = 200


class TabularFactory(AgentFactory[TabularSettings]):
    schema = TabularSettings

    def check_settings(self) -> None:
        run, is_exact = self.run_settings, self.settings.advantages == "exact"
        if self.task.mdp is None:
            raise UsageError(
                "agent=tabular needs a finite MDP: env=gridworld, env=mdp, or a Gymnasium environment "
                "that is known to follow its table, such as env=gym env.id=FrozenLake-v1. A custom "
                "environment class declares this with follows_table = True."
            )
        if run.episodes and is_exact:
            raise UsageError(
                "agent.advantages=exact plays no episodes. Set steps, the number of policy iterations."
            )
        if run.stop_at is not None and is_exact:
            raise UsageError("agent.advantages=exact plays no episodes, so stop_at has no return to compare.")
        if run.device == "cuda":
            raise UsageError("agent=tabular runs on the CPU only. Leave out device=cuda.")
        assert run.margin and run.loss
        check_nonzero_gradient(run.margin, run.loss)

    def list_ignored_keys(self) -> Iterator[tuple[str, str]]:
        if self.settings.advantages == "exact":
            for key in ("agent.n_envs", "agent.n_steps", "episodes"):
                yield key, "it needs agent.advantages=sampled"
        else:
            yield "agent.tolerance", "it needs agent.advantages=exact"

    def estimate_memory(self, compiled: bool) -> int:
        return self.settings.n_envs * self.settings.n_steps * _BYTES_PER_STEP

    def create_actor(self, context: BuildContext) -> Actor:
        from hpo_cli.agents.tabular.agent import TabularActor

        mdp = self.task.mdp  # None for a saved policy whose environment is no longer read as a finite MDP
        return TabularActor(self.task.spaces, mdp.masks if mdp else None)

    def create_agent(self, context: BuildContext, envs: VectorEnv, seed: np.random.SeedSequence) -> Agent:
        from hpo_cli.agents.tabular.agent import TabularAgent
        from hpo_cli.envs.finite.vector_env import FiniteVectorEnv

        self.check_settings()  # a resumed run's environment may no longer be read as a finite MDP
        assert isinstance(envs, FiniteVectorEnv)
        return TabularAgent(self.settings, self.create_objective(), envs, seed, stopwatch=context.stopwatch)
