"""Checks that the kernels are equivalent to the PyTorch code that they replace.

The kernels are not generated from that code. Each run therefore compares the two with random weights, on one
batch and on short rollouts. After an edit that changes the results, the run uses the plain backend.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from importlib.util import cache_from_source
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.agents import loss_terms, optimizers
from hpo_cli.agents.on_policy.policy import NeuralPolicy
from hpo_cli.envs.finite.mdp import Mdp
from hpo_cli.kernels.actor_critic.policy import CompiledPolicy
from hpo_cli.kernels.actor_critic.rollout_equivalence import compare_rollouts
from hpo_cli.kernels.minatar.patches import extract_patches, pack_frames
from hpo_cli.kernels.optimizers import FlatOptimizer
from hpo_cli.kernels.parameters import FlatParameters
from hpo_cli.networks.actor_critic import ActorCritic
from hpo_cli.networks.normalization import Standardizer
from hpo_cli.networks.seeding import seed_torch
from hpo_cli.protocols import Spaces
from hpo_cli.utils.timing import Stopwatch

PROBE_BATCH_SIZE = 8
TOLERANCE = 1e-4  # relative to a tensor's norm; about 100 times the float32 rounding error
_MAX_ATTEMPTS = 3  # rounding can flip a ReLU in one attempt, but a real difference appears in all


def check_equivalence(
    generate_pairs: Callable[[np.random.Generator], Iterable[tuple[Tensor, Tensor]]],
) -> bool:
    """Return True if, for some seed, every `(actual, expected)` pair agrees within `TOLERANCE`.

    An exception means that the kernels do not support the module's structure, and returns False.
    """
    for seed in range(_MAX_ATTEMPTS):
        try:
            with seed_torch(seed), torch.enable_grad():
                pairs = list(generate_pairs(np.random.default_rng(seed)))
            if all(_is_close(actual, expected) for actual, expected in pairs):
                return True
        except AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError:
            return False
    return False


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).norm() <= TOLERANCE * expected.norm() + 1e-6)


@torch.no_grad()
def copy_with_random_weights[Module: nn.Module](module: Module, heads: nn.Module) -> Module:
    """Return a copy of `module` in training mode, with activations large enough to expose any clipping."""
    head_ids = {id(parameter) for parameter in heads.parameters()}
    head_names = {name for name, parameter in module.named_parameters() if id(parameter) in head_ids}
    copy = deepcopy(module).train()
    for name, parameter in copy.named_parameters():
        fan_in = parameter[0].numel() if parameter.dim() > 1 else 1
        gain = 0.03 if name in head_names else 4 if parameter.dim() == 1 else 1.5
        parameter.normal_(0, gain / fan_in**0.5)
    for layer in copy.modules():
        if isinstance(layer, Standardizer):
            layer.mean.normal_()
            layer.variance.uniform_(0.01, 4)
    return copy


def matches_actor_critic(network: ActorCritic, mdp: Mdp | None = None) -> bool:
    """Return True if outputs, gradients and rollouts agree. `mdp` is the run's finite MDP, if any."""

    def generate_pairs(rng: np.random.Generator) -> Iterable[tuple[Tensor, Tensor]]:
        spaces, module = network.spaces, copy_with_random_weights(network, network.heads)
        policy = CompiledPolicy(deepcopy(module), PROBE_BATCH_SIZE, PROBE_BATCH_SIZE)
        compiled = policy.compiled
        observations = _sample_observations(spaces, rng)
        inputs = extract_patches(pack_frames(observations)) if spaces.kind == "image" else observations
        masks = None
        if spaces.masked:
            masks = rng.random((PROBE_BATCH_SIZE, spaces.n_actions)) < 0.7
            masks[:, np.cumsum(spaces.choices or spaces.n_actions) - 1] = True
        outputs = module(torch.from_numpy(observations), None if masks is None else torch.from_numpy(masks))
        rng_states = rng.integers(2**63, size=PROBE_BATCH_SIZE, dtype=np.uint64)
        actions = module.create_distribution(outputs.detach()).sample(rng_states)

        expected = module.predict(outputs, torch.from_numpy(actions))
        actual = compiled.predict(inputs, masks, actions, np.arange(PROBE_BATCH_SIZE))
        yield from zip([tensor.detach().clone() for tensor in actual], expected, strict=True)
        output_gradients = [torch.randn(tensor.shape) for tensor in expected]
        for prediction in (actual, expected):
            terms = zip(output_gradients, prediction, strict=True)
            torch.stack([(gradient * tensor).sum() for gradient, tensor in terms]).sum().backward()
        compiled.backward()
        for parameter, reference in zip(compiled.network.parameters(), module.parameters(), strict=True):
            assert parameter.grad is not None and reference.grad is not None
            yield parameter.grad, reference.grad
        yield from compare_rollouts(policy, NeuralPolicy(module), mdp, rng)

    return check_equivalence(generate_pairs)


def _sample_observations(spaces: Spaces, rng: np.random.Generator) -> np.ndarray:
    shape = PROBE_BATCH_SIZE, *spaces.shape
    if spaces.kind == "image":
        return rng.random(shape) < 0.2
    if spaces.kind == "discrete":
        return rng.integers(spaces.shape[0], size=PROBE_BATCH_SIZE)
    scales = np.geomspace(0.3, 30, PROBE_BATCH_SIZE)[:, None]  # some exceed the clipping range
    return np.float32(scales) * rng.standard_normal(shape, np.float32)


def matches_optimizer(kind: optimizers.OptimizerKind) -> bool:
    """Return True if `FlatOptimizer` and `TorchOptimizer` agree.

    Importing `torch.optim` takes a second, so a success is cached until the source of either changes.
    """
    sources = [
        inspect.getsource(module)
        for module in (loss_terms, optimizers, inspect.getmodule(FlatOptimizer))
        if module
    ]
    digest = hashlib.sha256(repr((kind, torch.__version__, sources)).encode()).hexdigest()[:16]
    marker_path = Path(cache_from_source(__file__)).with_name(f"optimizer-{digest}.passed")

    def generate_pairs(rng: np.random.Generator) -> Iterable[tuple[Tensor, Tensor]]:
        module = nn.Linear(16, 16)
        compiled_module, initial_weight = deepcopy(module), module.weight.detach().clone()
        reference = optimizers.TorchOptimizer(module, kind, 1e-3, 0.5, Stopwatch())
        compiled = FlatOptimizer(FlatParameters(compiled_module), kind, 1e-3, 0.5, Stopwatch())
        for scale in (1e-3, 1.0, 1e-2, 0.1):
            inputs, weights = torch.randn(16), torch.rand(16)
            for layer, optimizer in ((compiled_module, compiled), (module, reference)):
                outputs = 16 * scale * layer(inputs)
                optimizer.backward(
                    loss_terms.mean(outputs, weights) - 0.3 * loss_terms.mean(outputs.square())
                )
                optimizer.step(0.5)
        yield compiled_module.weight - initial_weight, module.weight - initial_weight

    if marker_path.exists():
        return True
    if is_equivalent := check_equivalence(generate_pairs):
        with suppress(OSError):  # without the marker, the check runs every time
            marker_path.touch()
    return is_equivalent
