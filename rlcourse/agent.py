"""What every lesson's Agent starts from."""

from gymnasium import Space
from torch import Tensor, nn

from rlcourse.config import BaseConfig
from rlcourse.distributions import Distribution
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.normalization import ObservationNormalizer


class BaseAgent(nn.Module):
    """Owns everything that must survive a save.

    Saved are its modules, parameters and buffers, and every attribute that is a number, a tensor
    or a `torch.optim` optimiser. A lesson adds networks and an optimiser, and defines `policy`.
    """

    def __init__(self, observation_space: Space, config: BaseConfig) -> None:
        super().__init__()
        self.step = 0  # environment steps so far
        numbers = ObservationCodec(observation_space).numbers
        self.normalizer = ObservationNormalizer(numbers if config.normalize_observations else 0)

    def policy(self, observations: Tensor) -> Distribution:
        """The distribution over actions for rows [..., D] of observations, not yet normalised."""
        raise NotImplementedError(f"{type(self).__name__} must define policy(observations).")
