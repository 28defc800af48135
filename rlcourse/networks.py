"""Networks that fit themselves to a task's spaces. They take rows [..., D] of observations."""

import math

import torch
from gymnasium import Space
from torch import Tensor, nn
from torch.nn import functional

from rlcourse.config import BaseConfig
from rlcourse.distributions import Categorical, Distribution, Gaussian, MultiCategorical
from rlcourse.envs.spaces import ActionCodec, Image, ObservationCodec


def _hidden_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, math.sqrt(2))
    # With the customary zero biases a tanh network is odd, f(-x) = -f(x), while the value of a
    # symmetric task such as CartPole is even. The critic then misleads the actor for a long time.
    nn.init.uniform_(layer.bias, -1.0, 1.0)
    return layer


def _output_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class _Convolutions(nn.Module):
    """Features of one image: three strided layers for a screen, one layer for a small grid."""

    def __init__(self, image: Image) -> None:
        super().__init__()
        self.image = image
        channels, height, width = image.shape
        side = min(height, width)
        large = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]  # filters, kernel, stride
        layers: list[nn.Module] = []
        for filters, kernel, stride in large if side >= 36 else [(16, 3, 1 if side <= 16 else 2)]:
            layers += [nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()]
            channels = filters
            height, width = ((length - kernel) // stride + 1 for length in (height, width))
        self.layers = nn.Sequential(*layers)
        self.size = channels * height * width

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.reshape(-1, *self.image.shape).float() / self.image.brightest
        return self.layers(images).reshape(*pixels.shape[:-1], self.size)


class Trunk(nn.Module):
    """Observations to `hidden_size` features: convolutions for any images, then dense layers."""

    def __init__(self, observation_space: Space, config: BaseConfig) -> None:
        super().__init__()
        codec = ObservationCodec(observation_space)
        self._activation = torch.tanh if config.activation == "tanh" else torch.relu
        self._widths = [math.prod(image.shape) for image in codec.images]
        self._widths.append(codec.size - sum(self._widths))
        convolutions = [_Convolutions(image) for image in codec.images]
        self.convolutions = nn.ModuleList(convolutions)
        inputs = sum(part.size for part in convolutions) + self._widths[-1]
        sizes = [inputs] + [config.hidden_size] * (config.hidden_layers - 1)
        self._layers = [_hidden_layer(size, config.hidden_size) for size in sizes]
        self.layers = nn.ModuleList(self._layers)  # the plain list is faster to walk

    def forward(self, observations: Tensor) -> Tensor:
        features = observations
        if len(self._widths) > 1:
            *images, rest = observations.split(self._widths, -1)
            seen = [part(image) for part, image in zip(self.convolutions, images, strict=True)]
            features = torch.cat([*seen, rest.float()], -1)
        for layer in self._layers:
            features = self._activation(functional.linear(features, layer.weight, layer.bias))
        return features


class Actor(nn.Module):
    """A policy: categorical for discrete actions, Gaussian with a learned spread for a Box.

    The last layer starts at zero, so a new policy is uniform, or N(0, 1), in every state.
    """

    def __init__(self, observation_space: Space, action_space: Space, config: BaseConfig) -> None:
        super().__init__()
        self._actions = ActionCodec(action_space)
        self.trunk = Trunk(observation_space, config)
        self.head = _output_layer(config.hidden_size, self._actions.outputs)
        if self._actions.continuous:
            self.log_std = nn.Parameter(torch.zeros(self._actions.outputs))

    def forward(self, observations: Tensor) -> Distribution:
        return self.from_features(self.trunk(observations))

    def from_features(self, features: Tensor) -> Distribution:
        outputs = self.head(features)
        if self._actions.continuous:
            return Gaussian(outputs, self.log_std)
        if self._actions.single:
            return Categorical(outputs)
        return MultiCategorical(outputs, self._actions.choices)


class ActorCritic(nn.Module):
    """An actor and a critic, which have a trunk each unless `shared`."""

    def __init__(
        self, observation_space: Space, action_space: Space, config: BaseConfig, *, shared: bool
    ) -> None:
        super().__init__()
        self.actor = Actor(observation_space, action_space, config)
        self.value_trunk = None if shared else Trunk(observation_space, config)
        self.value_head = _output_layer(config.hidden_size, 1)

    def forward(self, observations: Tensor) -> tuple[Distribution, Tensor]:
        """The policy and the values [...], running a shared trunk only once."""
        features = self.actor.trunk(observations)
        policy = self.actor.from_features(features)
        if self.value_trunk is not None:
            features = self.value_trunk(observations)
        return policy, self.value_head(features).squeeze(-1)

    def value(self, observations: Tensor) -> Tensor:
        """The values [...] alone."""
        trunk = self.actor.trunk if self.value_trunk is None else self.value_trunk
        return self.value_head(trunk(observations)).squeeze(-1)
