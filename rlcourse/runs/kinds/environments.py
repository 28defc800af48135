"""Copies of a Gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import torch

from rlcourse.agent import BaseAgent
from rlcourse.config import BaseConfig
from rlcourse.envs.spaces import ActionCodec, ObservationCodec
from rlcourse.envs.tasks import EnvSource, make_env
from rlcourse.envs.views import view_of
from rlcourse.errors import NonFiniteError, UsageError
from rlcourse.runs import budget, fingerprints, placement
from rlcourse.runs.catalog import default_task
from rlcourse.runs.evaluation import Evaluation, evaluate
from rlcourse.runs.kinds.base import OpenTask, Task
from rlcourse.runs.lesson import Lesson
from rlcourse.runs.opening import open_task
from rlcourse.runs.storage import Saved
from rlcourse.text.tasks import TextTask


class OpenEnvironments(OpenTask):
    @classmethod
    def chosen(cls, config: type[BaseConfig], env: Any, settings: Mapping[str, Any]) -> Task:
        if isinstance(env, TextTask):
            raise UsageError(f"{config.lesson} cannot learn a TextTask. Use grpo or dpo.")
        return default_task(config) if env is None else env

    @classmethod
    def fingerprint(cls, env: EnvSource) -> dict[str, Any]:
        return fingerprints.of_task(env)

    @classmethod
    def refuse_unknown(cls, config: type[BaseConfig], name: str) -> None:
        make_env(name).close()

    def __init__(self, env: EnvSource, config: BaseConfig, seed: int, saved: Saved | None) -> None:
        self._env = env
        self.envs = open_task(env, config.copies_in_run(), seed, saved.spaces if saved else None)
        self._observations = ObservationCodec(self.envs.observation_space)
        self._actions = ActionCodec(self.envs.action_space)

    def heavy_work(self, config: BaseConfig) -> str:
        return placement.heavy_work(config, self.envs.observation_space)

    def refuse_if_too_large(self, config: BaseConfig, on_cpu: bool) -> None:
        budget.refuse_if_too_large(config, self.envs.observation_space, on_cpu)

    def new_agent(self, lesson: Lesson, config: BaseConfig) -> BaseAgent:
        return lesson.Agent(self.envs.observation_space, self.envs.action_space, config)

    def act(self, agent: BaseAgent, config: BaseConfig, observation: Any, greedy: bool) -> Any:
        row = torch.from_numpy(self._observations.encode(observation))
        if not row.isfinite().all():
            raise NonFiniteError("The observation holds a NaN or an infinity.")
        policy = agent.policy(row[None].to(torch.get_default_device()))
        action = policy.mode() if greedy else policy.sample()
        return self._actions.unbatch(self._actions.decode(action.cpu().numpy()))[0]

    def evaluate(
        self, agent: Any, config: Any, episodes: int, seed: int, greedy: bool, max_steps: int | None
    ) -> Evaluation:
        view, singly = view_of(self.envs.observation_space), config.num_envs == 1
        return evaluate(
            agent, self._env, episodes, seed, greedy, max_steps, view=view, singly=singly
        )

    def spaces(self) -> dict[str, Any]:
        return {
            "observation": self._observations.describe(),
            "action": self._actions.describe(),
            "view": view_of(self.envs.observation_space),
        }

    def misfit(self, spaces: dict[str, Any]) -> tuple[str, Any] | None:
        for name in ("observation", "action"):
            if spaces.get(name) != self.spaces()[name]:
                return name, getattr(self.envs, f"{name}_space")
        return None
