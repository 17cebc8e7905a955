"""The compiled network against dense PyTorch in float64."""

import copy

import numpy as np
import pytest
import torch

from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.envs.minatar.specs import GAMES, Rules
from hpo_cli.envs.minatar.vector_env import MinAtarVectorEnv
from hpo_cli.jit.random_streams import create_rng_states
from hpo_cli.kernels.actor_critic.policy import CompiledPolicy
from hpo_cli.kernels.minatar.patches import extract_patches, pack_frames
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.torso import Torso
from hpo_cli.protocols import Spaces


def make_games(game, minimal=False, max_episode_steps=20_000):
    rules = Rules(minimal, sticky=0.1, ramping=True, max_episode_steps=max_episode_steps)
    return MinAtarVectorEnv(game, 3, np.random.SeedSequence(0), rules)


def make_random_network(spaces, critic="q", filters=16, hidden=(128,), layer_norm=False, normalize=False):
    """Return a network with noise added to its initial weights and biases."""
    generator = torch.Generator().manual_seed(0)
    network = ActorCritic(Torso(spaces, filters, hidden, layer_norm, normalize=normalize), critic)
    network.initialize_weights(generator)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    return network


def assert_matches_dense(network, observations, batch_sizes, tolerance=1e-5, masks=None):
    rng = np.random.default_rng(0)
    dense = copy.deepcopy(network).double()
    preprocess = dense.torso.preprocess_observations
    dense.torso.preprocess_observations = lambda batch: [part.double() for part in preprocess(batch.double())]
    actions = NeuralPolicy(network).act(
        observations, masks, rng.integers(2**63, size=len(observations), dtype=np.uint64)
    )
    compiled = CompiledPolicy(network, max(batch_sizes), len(observations)).compiled
    frames = extract_patches(pack_frames(observations)) if network.spaces.kind == "image" else observations

    for size in batch_sizes:
        rows = np.sort(rng.permutation(len(observations))[:size])
        actual = compiled.predict(frames, masks, actions, rows)
        outputs = dense(
            torch.tensor(observations[rows]), None if masks is None else torch.tensor(masks[rows])
        )
        expected = dense.predict(outputs, torch.tensor(actions[rows]))
        actual, expected = (torch.column_stack(fields) for fields in (actual, expected))
        torch.testing.assert_close(actual.double(), expected, rtol=tolerance, atol=2 * tolerance)

        output_gradient = torch.from_numpy(rng.normal(size=expected.shape))
        dense.zero_grad()
        compiled.parameters.zero_grad()
        (output_gradient * expected).sum().backward()
        (output_gradient * actual).sum().backward()
        compiled.backward()
        for (name, parameter), reference in zip(network.named_parameters(), dense.parameters(), strict=True):
            error = (parameter.grad - reference.grad).abs().max()
            assert error <= tolerance * reference.grad.abs().max() + 1e-6, name
        # Padding must have zero gradient, or it would contribute to the norm and be updated.
        total = sum(parameter.grad.abs().double().sum().item() for parameter in network.parameters())
        assert compiled.parameters.gradients.abs().double().sum().item() == pytest.approx(total, rel=1e-9)


@pytest.mark.parametrize("game", GAMES)
def test_outputs_and_gradients_on_every_game(game):
    envs, rng, history = make_games(game), np.random.default_rng(0), []
    for _ in range(100):
        history.append(envs.observe())
        envs.step(rng.integers(6, size=3))
    observations = np.stack(history, 1).reshape(300, *envs.spaces.shape)
    assert_matches_dense(make_random_network(envs.spaces), observations, [256, 1, 43])


@pytest.mark.parametrize(
    ("critic", "filters", "hidden", "layer_norm"),
    [
        ("q", 16, [128], False),
        ("v", 32, [50], False),
        ("dueling", 16, [128], True),
        ("dueling", 48, [203], True),
        ("v", 80, [24], False),
        ("q", 16, [128, 128], False),
        ("v", 16, [40, 70, 9], True),
    ],
)
def test_outputs_and_gradients_on_random_dense_frames(critic, filters, hidden, layer_norm):
    observations = np.random.default_rng(1).random((40, 10, 10, 10)) < 0.5
    observations[7], observations[8] = True, False
    network = make_random_network(Spaces("image", (10, 10, 10), 6), critic, filters, hidden, layer_norm)
    # The empty frame inherits the rounding error of the full frame before it; a layer norm amplifies it.
    assert_matches_dense(network, observations, [40, 7], tolerance=5e-5 if layer_norm else 1e-5)


def test_outputs_and_gradients_at_bit_mask_word_boundaries():
    observations = np.random.default_rng(2).random((129, 10, 10, 4)) < 0.5  # so no two share a patch
    network = make_random_network(Spaces("image", (10, 10, 4), 3))
    assert_matches_dense(network, observations, [129, 128, 65, 64, 63])


@pytest.mark.parametrize(
    ("critic", "n_actions", "hidden", "layer_norm"),
    [("q", 4, [32, 32], False), ("v", 1, [7], False), ("dueling", 19, [20, 70, 9], True)],
)
def test_outputs_and_gradients_on_discrete_states(critic, n_actions, hidden, layer_norm):
    network = make_random_network(Spaces("discrete", (21,), n_actions), critic, None, hidden, layer_norm)
    assert_matches_dense(network, np.random.default_rng(1).integers(21, size=100), [64, 1, 13])


@pytest.mark.parametrize(
    ("spaces", "critic", "hidden"),
    [
        (Spaces("vector", (4,), 2), "v", [64, 64]),
        (Spaces("vector", (37,), 19, masked=True), "dueling", [33]),
        (Spaces("vector", (17,), 6, "continuous"), "v", [64, 20, 64]),
        (Spaces("vector", (1,), 9, "multi_discrete", (2, 3, 4), masked=True), "v", [8, 8]),
    ],
)
@pytest.mark.parametrize("normalize", [True, False])
def test_outputs_and_gradients_on_vectors(spaces, critic, hidden, normalize):
    rng = np.random.default_rng(1)
    observations = rng.normal(size=(100, *spaces.shape)).astype(np.float32)
    network = make_random_network(spaces, critic, None, hidden, layer_norm=True, normalize=normalize)
    if normalize:
        observations = 5000 + 300 * observations
        network.torso.update_statistics(torch.tensor(observations))
        observations[::7] *= 3  # outside the clipping range
    masks = None
    if spaces.masked:
        masks = rng.random((100, spaces.n_actions)) < 0.5
        masks[:, np.cumsum(spaces.choices or spaces.n_actions) - 1] = True
    assert_matches_dense(network, observations, [64, 1, 13], masks=masks)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize(("minimal", "greedy", "hidden"), [(False, False, [128]), (True, True, [50, 20])])
def test_compiled_rollout_matches_stepwise_rollout(game, minimal, greedy, hidden):
    envs, reference_envs = (make_games(game, minimal, max_episode_steps=17) for _ in range(2))
    rng_states, reference_rng_states = (
        None if greedy else create_rng_states(np.random.SeedSequence(1), 3) for _ in range(2)
    )
    network = make_random_network(envs.spaces, "dueling", hidden=hidden, layer_norm=greedy)
    compiled = CompiledPolicy(network, 1, 1).create_collector(envs, rng_states)
    stepwise = NeuralPolicy(network).create_collector(reference_envs, reference_rng_states)

    for n_steps in (40, 40, 1):
        actual, expected = compiled.collect(n_steps), stepwise.collect(n_steps)
        for field in ("actions", "rewards", "terminated", "truncated"):
            np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
        np.testing.assert_allclose(actual.outputs, expected.outputs, atol=5e-5)
        is_bootstrapped = actual.compute_bootstrap_mask()
        np.testing.assert_allclose(
            actual.next_outputs[is_bootstrapped], expected.next_outputs[is_bootstrapped], atol=5e-5
        )
        network.torso.conv.bias.data += 0.01
