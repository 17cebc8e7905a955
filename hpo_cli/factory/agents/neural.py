"""What the factories of all neural agents share: the torso, its checks and its size."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING

from hpo_cli.errors import UsageError
from hpo_cli.factory.agents.base import AgentFactory, BuildContext
from hpo_cli.protocols import VectorEnv
from hpo_cli.settings.agents.base import NeuralSettings
from hpo_cli.utils.user_modules import load_function

if TYPE_CHECKING:
    from hpo_cli.networks.torso import BaseTorso

_MIN_STRIDED_SIDE = 36  # in pixels; the strided convolutions need this height and width
_CUSTOM_MULTIPLICATIONS_PER_PIXEL = 1000  # estimated from the convolutions of Mnih et al. (2015)


class NeuralFactory[Schema: NeuralSettings](AgentFactory[Schema]):
    @property
    def network_name(self) -> str:
        assert self.run_settings.network
        return self.run_settings.network.name

    def check_settings(self) -> None:
        if self.network_name == "strided" and not any(map(self._is_strided, self.task.spaces.image_shapes)):
            raise UsageError(
                f"network=strided needs images of {_MIN_STRIDED_SIDE} pixels a side or more. "
                "Use network=standard."
            )
        if self._uses_filters and self.settings.filters is None:
            raise UsageError(
                "agent.filters must be a number, since this environment's observations are images."
            )

    def check_user_code(self) -> None:
        super().check_user_code()
        if self._custom_function_name:
            from hpo_cli.networks.seeding import seed_torch

            with seed_torch(0):
                self.create_torso(hidden=())

    def list_ignored_keys(self) -> Iterator[tuple[str, str]]:
        spaces = self.task.spaces
        keys = ["hidden", "layer_norm"] if self.network_name == "custom" else []
        if not self._uses_filters:
            keys += ["filters", "padding"]
        elif all(map(self._is_strided, spaces.image_shapes)):
            keys += ["padding"]
        for key in keys:
            if not hasattr(self.settings, key):
                continue
            if key in ("filters", "padding") and not spaces.image_shapes:
                yield f"agent.{key}", "this environment's observations are not images"
            else:
                yield f"agent.{key}", f"network={self.network_name} does not read it"
        if spaces.kind == "discrete" or "minatar" in self.task.kinds:
            yield "agent.normalize_observations", "this environment's observations are categories or bits"

    def get_unsupported_reason(self) -> str | None:
        if self.network_name != "standard":
            return f"it has no network={self.network_name}"
        if self.task.spaces.image_shapes and "minatar" not in self.task.kinds:
            return "the only images that it takes are those of the MinAtar games"
        if self.settings.filters and self.settings.filters % 16:
            return "it takes agent.filters in multiples of 16"
        return None

    def estimate_feature_count(self) -> int:
        """Return an upper bound on the input width of the first linear layer."""
        spaces = self.task.spaces
        image_features = sum(
            prod(shape[:2]) * (1 if self._is_strided(shape) else self.settings.filters or 1)
            for shape in spaces.image_shapes
        )
        return image_features + (spaces.shape[0] if spaces.kind == "discrete" else spaces.vector_size)

    def estimate_multiplications(self, compiled: bool) -> int:
        settings, spaces = self.settings, self.task.spaces
        if self.network_name == "custom":  # not built yet; assumed to be convolutional on images
            pixel_count = sum(prod(shape[:2]) for shape in spaces.image_shapes)
            return settings.batch_size * _CUSTOM_MULTIPLICATIONS_PER_PIXEL * pixel_count
        # A one-hot input is a table lookup, and the kernels skip most of a MinAtar frame.
        is_sparse = spaces.kind == "discrete" or (compiled and spaces.kind == "image")
        input_width = 0 if is_sparse else self.estimate_feature_count()
        per_sample = count_dense_weights([input_width, *settings.hidden, spaces.n_actions])
        for shape in () if is_sparse else spaces.image_shapes:
            filters, channels = settings.filters or 1, shape[2]
            per_filter = 4 * channels + filters // 2 if self._is_strided(shape) else 9 * channels
            per_sample += prod(shape[:2]) * filters * per_filter
        return settings.batch_size * per_sample

    def create_torso(self, hidden: tuple[int, ...], **options: bool) -> BaseTorso:
        """Return the layers before the heads. A custom network ignores `hidden` and `options`."""
        from hpo_cli.networks.torso import Torso

        spaces, normalize = self.task.spaces, self.settings.normalize_observations
        if name := self._custom_function_name:
            from hpo_cli.networks.custom import CustomTorso

            return CustomTorso(spaces, load_function(name, "network.fn"), name, normalize)
        strided = self.network_name == "strided"
        return Torso(spaces, self.settings.filters, hidden, strided=strided, normalize=normalize, **options)

    def configure_determinism(self, context: BuildContext, envs: VectorEnv) -> None:
        """Allow a custom network's nondeterministic GPU operations, and report them in `context.notes`."""
        if context.device != "cuda" or not (name := self._custom_function_name):
            return
        import torch

        from hpo_cli.agents.devices import allow_nondeterministic_operations
        from hpo_cli.networks.seeding import seed_torch

        observations = torch.tensor(envs.observe()[[0, -1]], device=context.device)  # batch norm needs two
        with seed_torch(0, context.device):
            torso = self.create_torso(hidden=()).to(context.device)
            operation = allow_nondeterministic_operations(torso, observations)
        if operation:
            context.notes.append(
                f"This run will not repeat exactly: network.fn={name} uses {operation}, which has no "
                "deterministic implementation on a GPU. With device=cpu it repeats."
            )

    @property
    def _custom_function_name(self) -> str | None:
        return getattr(self.run_settings.network, "fn", None)

    @property
    def _uses_filters(self) -> bool:
        return self.network_name != "custom" and bool(self.task.spaces.image_shapes)

    def _is_strided(self, image_shape: tuple[int, ...]) -> bool:
        return self.network_name == "strided" and min(image_shape[:2]) >= _MIN_STRIDED_SIDE


def count_dense_weights(widths: list[int]) -> int:
    """Return the number of weights in consecutive linear layers of these `widths`, without biases."""
    return sum(rows * columns for rows, columns in pairwise(widths))
