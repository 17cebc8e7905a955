"""Rainbow's network: a torso, noisy linear layers and a dueling, distributional head."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hpo_cli.networks.reward_scale import RewardScale
from hpo_cli.networks.torso import Activation, BaseTorso, Torso
from hpo_cli.settings.agents.rainbow import RainbowSettings

Layers = Sequence[tuple[Tensor, Tensor]]  # the weight and bias of each linear layer


class NoisyLinear(nn.Module):
    """A linear layer with `[input, output]` weights and learned noise scales (Fortunato et al. 2018)."""

    def __init__(
        self, inputs: int, outputs: int, noise_scale: float | None, generator: torch.Generator
    ) -> None:
        super().__init__()
        self.inputs, self.outputs = inputs, outputs
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(inputs, outputs).uniform_(-bound, bound, generator=generator))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound, generator=generator))
        if noise_scale is not None:
            self.weight_sigma = nn.Parameter(torch.full_like(self.weight, noise_scale * bound))
            self.bias_sigma = nn.Parameter(torch.full_like(self.bias, noise_scale * bound))

    def apply_noise(self, input_noise: Tensor, output_noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weight and bias under factorised `[input]` and `[output]` noise."""
        return (
            self.weight.addcmul(self.weight_sigma, input_noise.outer(output_noise)),
            self.bias.addcmul(self.bias_sigma, output_noise),
        )


class RainbowNetwork(nn.Module):
    """The head has a block of outputs for each action and, if it is dueling, a last one for the value."""

    def __init__(self, settings: RainbowSettings, torso: BaseTorso, generator: torch.Generator) -> None:
        super().__init__()
        self.n_actions, self.atoms = int(torso.spaces.n_actions), settings.outputs_per_action
        self.dueling = settings.dueling
        self.support = np.linspace(settings.v_min, settings.v_max, self.atoms, dtype=np.float32)
        self.torso, self.activation = torso, Activation()
        for layer in torso.modules() if isinstance(torso, Torso) else ():
            if isinstance(layer, nn.Conv2d) and layer.bias is not None:
                nn.init.xavier_uniform_(layer.weight, generator=generator)
                nn.init.zeros_(layer.bias)
        self.reward_scale = RewardScale() if settings.normalize_rewards else None
        hidden = settings.hidden if isinstance(torso, Torso) else ()
        widths = [torso.width, *hidden, (self.n_actions + self.dueling) * self.atoms]
        noise_scale = settings.noise_scale if settings.noisy else None
        self._linear = [NoisyLinear(*pair, noise_scale, generator) for pair in pairwise(widths)]
        self.hidden, self.head = nn.ModuleList(self._linear[:-1]), self._linear[-1]
        # A noise vector has a factor for each input and each output of each layer.
        self._noise_sizes = [size for pair in pairwise(widths) for size in pair] if settings.noisy else []
        self.noise_size = sum(self._noise_sizes)

    def compute_layer_parameters(self, noise: Tensor | None = None) -> Layers:
        """Return the linear layers' parameters under `[noise_size]` noise, or their means without it."""
        if noise is None or not self.noise_size:
            return [(layer.weight, layer.bias) for layer in self._linear]
        factors = iter(noise.split(self._noise_sizes))
        return [layer.apply_noise(next(factors), next(factors)) for layer in self._linear]

    def forward(self, observations: Tensor, layers: Layers) -> Tensor:
        """Return `[batch, action, atom]` logits of the return distribution, or its mean if `atoms == 1`."""
        x = self.torso(observations)
        for weight, bias in layers[:-1]:
            x = self.activation(bias.addmm(x, weight))
        weight, bias = layers[-1]
        blocks = bias.addmm(x, weight).unflatten(1, (-1, self.atoms))
        if not self.dueling:
            return blocks
        advantages, value = blocks.split([self.n_actions, 1], 1)
        return advantages + (value - advantages.mean(1, keepdim=True))

    def compute_q_values(self, outputs: Tensor) -> Tensor:
        """Reduce `[..., atom]` outputs to expected returns."""
        if self.atoms == 1:
            return outputs[..., 0]
        return outputs.softmax(-1) @ torch.from_numpy(self.support).to(outputs.device)

    def select_greedy_actions(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """Return the `[batch]` legal actions with the highest expected return."""
        values = self.compute_q_values(outputs)
        return (values if masks is None else values.where(masks, -torch.inf)).argmax(1)
