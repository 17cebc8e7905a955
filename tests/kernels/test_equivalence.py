"""An edit to the PyTorch code selects the plain backend instead of being ignored."""

from functools import partial
from itertools import product

import pytest
import torch
from torch import nn

from hpo_cli.agents import optimizers
from hpo_cli.agents.on_policy import rollouts
from hpo_cli.agents.rainbow.learner import TorchLearner
from hpo_cli.errors import UsageError
from hpo_cli.factory.context import RunContext
from hpo_cli.kernels import equivalence
from hpo_cli.networks import actor_critic, distributions, normalization, torso

SMALL = ("agent.n_envs=4", "agent.n_steps=16", "agent.batch_size=64")
RUNS = {
    "minatar": ("env=breakout", *SMALL),
    "states": ("env=gridworld", *SMALL),
    "vectors": ("env=gym", *SMALL),
    "rainbow": ("agent=rainbow", "agent.warmup_steps=90", "agent.replay_size=200"),
}


def train_briefly(settings):
    with RunContext(settings) as context:
        agent = context.create_agent()
        for _ in range(1 if settings.agent.name == "rainbow" else 2):
            agent.run_iteration(0.0)
        return context, torch.cat([tensor.ravel().float() for tensor in agent.actor.state_dict().values()])


@pytest.mark.parametrize("run", RUNS)
def test_edited_activation_changes_training(run, settings_for, monkeypatch):
    context, relu_weights = train_briefly(settings_for(*RUNS[run]))
    assert (context.backend, context.notes) == ("compiled", [])
    monkeypatch.setattr(torso, "Activation", nn.Tanh)
    context, tanh_weights = train_briefly(settings_for(*RUNS[run]))
    assert context.backend == "plain" and "plain backend" in context.notes[0]
    assert (tanh_weights - relu_weights).abs().max() > 1e-4
    with pytest.raises(UsageError, match="backend=auto"):
        train_briefly(settings_for(*RUNS[run], "backend=compiled"))


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    "activation", [nn.ReLU6, nn.LeakyReLU, lambda: nn.Sequential(nn.ReLU(), nn.Dropout(0.05)), nn.PReLU]
)
def test_activation_similar_to_relu_selects_plain_backend(run, activation, settings_for, monkeypatch):
    monkeypatch.setattr(torso, "Activation", activation)
    with RunContext(settings_for(*RUNS[run])) as context:
        context.create_agent()
    assert context.backend == "plain"


@pytest.mark.parametrize(
    ("owner", "name", "edit"),
    [
        (normalization, "MAX_Z_SCORE", 5.0),
        (distributions.Categorical, "entropy", lambda self: -self.log_probs.exp().square().sum(1).log()),
        (nn, "LayerNorm", partial(nn.LayerNorm, bias=False)),
        (actor_critic.ActorCritic, "forward", lambda self, x, masks: self.heads(self.torso(x).detach())),
    ],
)
def test_edited_network_code_selects_plain_backend(owner, name, edit, settings_for, monkeypatch):
    train_briefly(settings_for(*RUNS["vectors"]))  # compile the kernels from the unedited code
    monkeypatch.setattr(owner, name, edit)
    assert train_briefly(settings_for(*RUNS["vectors"]))[0].backend == "plain"


def test_edited_optimizer_fails_equivalence_check(monkeypatch):
    assert equivalence.matches_optimizer("adam")
    monkeypatch.setattr(equivalence.inspect, "getsource", lambda module: "an edit")
    monkeypatch.setattr(optimizers.torch.optim, "Adam", partial(torch.optim.AdamW, weight_decay=1e-2))
    assert not equivalence.matches_optimizer("adam")


def sample_with_temperature(self, rng_states):
    return ORIGINAL_SAMPLE(distributions.Categorical(self.logits / 2), rng_states)


def collect_with_clipped_rewards(*arguments):
    rollout = ORIGINAL_COLLECT(*arguments)
    return rollout._replace(rewards=rollout.rewards.clip(-1, 1))


def collect_with_terminal_penalty(*arguments):
    rollout = ORIGINAL_COLLECT(*arguments)
    return rollout._replace(rewards=rollout.rewards - rollout.terminated)


ORIGINAL_SAMPLE = distributions.Categorical.sample
ORIGINAL_COLLECT = rollouts.StepwiseCollector.collect
ROLLOUT_EDITS = {
    "temperature": (distributions.Categorical, "sample", sample_with_temperature),
    "clipping": (rollouts.StepwiseCollector, "collect", collect_with_clipped_rewards),
    "penalty": (rollouts.StepwiseCollector, "collect", collect_with_terminal_penalty),
}


@pytest.mark.parametrize(
    ("env", "edit"), [*product(["freeway", "gridworld"], ROLLOUT_EDITS), ("gym", "temperature")]
)
def test_edited_rollout_code_selects_plain_backend(env, edit, settings_for, monkeypatch):
    monkeypatch.setattr(*ROLLOUT_EDITS[edit])
    with RunContext(settings_for(f"env={env}", *SMALL)) as context:
        context.create_agent()
    assert context.backend == "plain"


@pytest.mark.parametrize(("env_id", "edit"), [("Pendulum-v1", "clipping"), ("CartPole-v1", "penalty")])
def test_compiled_backend_runs_edited_collector_on_gymnasium(env_id, edit, settings_for, monkeypatch):
    settings = settings_for("env=gym", f"env.id={env_id}", *SMALL)
    _, original_weights = train_briefly(settings)
    monkeypatch.setattr(*ROLLOUT_EDITS[edit])
    context, edited_weights = train_briefly(settings)
    assert context.backend == "compiled"
    assert not torch.equal(edited_weights, original_weights)


def test_edited_greedy_action_selects_plain_backend(settings_for, monkeypatch):
    monkeypatch.setattr(distributions.Categorical, "mode", lambda self: self.logits.argmin(1))
    with RunContext(settings_for(*RUNS["minatar"])) as context:
        context.create_agent()
    assert context.backend == "plain"


def test_edited_gaussian_sampling_selects_plain_backend(settings_for, monkeypatch):
    settings = settings_for("env=gym", "env.id=Pendulum-v1", *SMALL)
    assert train_briefly(settings)[0].backend == "compiled"
    monkeypatch.setattr(distributions.Gaussian, "sample", lambda self, rng_states: self.means.numpy())
    assert train_briefly(settings)[0].backend == "plain"


def test_edited_rainbow_acting_selects_plain_backend(settings_for, monkeypatch):
    original_act = TorchLearner.act

    def act_greedily(self, start, stop, epsilon, rng_states):
        original_act(self, start, stop, 0.0, rng_states)

    monkeypatch.setattr(TorchLearner, "act", act_greedily)
    with RunContext(settings_for(*RUNS["rainbow"])) as context:
        context.create_agent()
    assert context.backend == "plain"
