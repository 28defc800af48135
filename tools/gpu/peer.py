"""Stable-Baselines3 in the same runs."""

from typing import Any

from gymnasium import Space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from tools.gpu.rates import Row, Stopwatch
from tools.race import peer


class _Grid(BaseFeaturesExtractor):
    """The course's shared trunk for MinAtar."""

    def __init__(self, space: Space, units: int) -> None:
        super().__init__(space, units)
        height, width, channels = space.shape or ()
        features = 16 * (height - 2) * (width - 2)
        self.layers = nn.Sequential(
            nn.Conv2d(channels, 16, 3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(features, units),
            nn.ReLU(),
        )

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))


def rate(row: Row, settings: dict[str, Any], device: str, seconds: float) -> float:
    theirs = peer.translated(row.lesson, settings) | {"device": device}
    if row.task.startswith("MinAtar/"):
        theirs["policy_kwargs"] = {
            "features_extractor_class": _Grid,
            "features_extractor_kwargs": {"units": settings["hidden_size"]},
            "net_arch": [],
        }
    watch = Stopwatch(seconds, settings.get("warmup_steps", 0))
    peer.model(row.lesson, row.task, 0, theirs).learn(settings["total_steps"], peer.Watch(watch))
    return watch.rate
