"""What an agent imitates. It owns its demonstrations, so a saved run needs no other file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rlcourse.config import BaseConfig, setting
from rlcourse.data import Batch
from rlcourse.demos import sources
from rlcourse.envs import Envs
from rlcourse.errors import UsageError

_COLUMNS = ("observations", "actions", "next_observations", "terminated", "truncated")


@dataclass(frozen=True, kw_only=True)
class DemoConfig(BaseConfig):
    """A run with such a config fills `agent.demonstrations` before the first update."""

    no_masks: ClassVar = "demonstrations hold no masks"
    with_own_demos: ClassVar = {"demo_episodes": 0}  # a preset's count is meant for the shipped set

    demo_episodes: int = setting(
        0, "Demonstrations to use, drawn by seed (0: all)", 0, 10**9, slider=(0, 50), fixed=True
    )

    def equip_agent(
        self, agent: Any, envs: Envs, demos: sources.DemoSource | None, seed: int
    ) -> None:
        store = getattr(agent, "demonstrations", None)
        if not isinstance(store, Demonstrations):
            raise UsageError("An imitating Agent must set self.demonstrations = Demonstrations().")
        rows = sources.load(sources.shipped(envs.source) if demos is None else demos, envs)
        rows = sources.some_episodes(rows, self.demo_episodes, seed)
        store.hold({name: torch.from_numpy(values) for name, values in rows.items()})


class Demonstrations(nn.Module):
    """M transitions, episode after episode, in the rows and units of a `Rollout`. No rewards."""

    observations: Tensor  # [M, D], not normalised
    actions: Tensor  # [M] or [M, A]
    next_observations: Tensor  # [M, D]
    terminated: Tensor  # [M] bool
    truncated: Tensor  # [M] bool

    def __init__(self) -> None:
        super().__init__()
        for name in _COLUMNS:
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(Demonstrations._take_shapes)

    def __len__(self) -> int:
        return len(self.actions)

    def hold(self, columns: Mapping[str, Tensor]) -> None:
        for name in _COLUMNS:
            setattr(self, name, columns[name])

    def sample(self, size: int) -> Batch:
        """Rows drawn with replacement. Their rewards are 0."""
        if not len(self):
            raise UsageError("This agent has no demonstrations. Make it with rlcourse.start.")
        rows = torch.randint(len(self), (size,))
        drawn = {name: getattr(self, name).index_select(0, rows) for name in _COLUMNS[:4]}
        return Batch(**drawn, rewards=torch.zeros(size), weights=torch.ones(size))

    def _take_shapes(self, state_dict: Any, prefix: str, *_: Any) -> None:
        self.hold({name: state_dict[prefix + name] for name in _COLUMNS})
