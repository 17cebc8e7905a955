"""Temporary seeding of PyTorch's global generators, which initialisers and dropout use."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seed_torch(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the generators of the CPU and of `device`, and restore their states on exit."""
    generators = [torch.default_generator]
    if device == "cuda":
        generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
