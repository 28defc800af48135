"""What a call asks to train, before it has a seed or a folder."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcourse.config import BaseConfig
from rlcourse.demos.loading import DemoSource
from rlcourse.envs.spec import TaskSpec, id_of, with_kwargs
from rlcourse.errors import UsageError
from rlcourse.runs import loading, provenance, storage, unused_settings
from rlcourse.runs.fingerprints import acts_the_same
from rlcourse.runs.kinds import Task, kind_of
from rlcourse.runs.provenance import FREE_TO_CHANGE, Origin
from rlcourse.runs.registry import LessonSource, find_lesson
from rlcourse.runs.run import SEED, Run
from rlcourse.runs.unused_settings import ANY_TASK, task_facts, unused

_ARGUMENTS = {"env", "seed", "out", "demos", "resume", "tensorboard", "env_kwargs", "progress"}
_TO_RESUME = (
    "To start afresh, choose another folder. To go on with the change: "
    "rlcourse.resume(folder, lesson=..., env=...), which keeps the saved demonstrations."
)
STALE_SCORE = "Its score would mislead. Give the sweep another folder, or move this one away."


@dataclass(frozen=True)
class Plan:
    origin: Origin
    config: BaseConfig
    named: tuple[str, ...]  # the hyperparameters that the call names
    overrides: dict[str, Any]  # those of them that must take effect
    demos: DemoSource | None
    tensorboard: bool

    @classmethod
    def of(
        cls,
        lesson: LessonSource,
        env: Task | None,
        /,
        demos: DemoSource | None = None,
        tensorboard: bool = False,
        env_kwargs: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> "Plan":
        found = find_lesson(lesson)
        if clash := _ARGUMENTS & found.Config.settings().keys():
            raise UsageError(
                f"Your Config has a hyperparameter {min(clash)}, which could never be given: that "
                "is the name of an argument of rlcourse.train. Rename it."
            )
        env = with_kwargs(kind_of(found.Config).chosen(found.Config, env, settings), env_kwargs)
        named = {**({} if demos is None else found.Config.with_own_demos), **settings}
        config = found.Config.for_task(env_id := id_of(env), **named)
        tuned = [name for name in config.preset_for(env_id) if name not in named]
        if tuned and isinstance(env, TaskSpec):
            values = ", ".join(f"{name}={getattr(config, name)}" for name in tuned)
            warnings.warn(
                f"The preset for {env_id} applies, though it was tuned without your env_kwargs: "
                f"{values}. Name any that should differ.",
                stacklevel=1,  # so that Python shows it once, however many runs there are
            )
        overrides = unused_settings.overrides(config, env_id, settings)
        return cls(Origin(found, env), config, tuple(named), overrides, demos, tensorboard)

    def blank(self, seed: int = 0) -> Run:
        origin = self.origin
        run = Run(origin.lesson, origin.env, seed, self.config, demos=self.demos, origin=origin)
        if "num_envs" in self.named and run.config.num_envs != self.config.num_envs:
            run.close()
            raise UsageError(
                f"num_envs={self.config.num_envs}, but the vector environment has "
                f"{run.config.num_envs} copies. Leave num_envs out, or let your function take it."
            )
        return run

    def start(self, seed: int = 0, out: Path | None = None, *, resume: bool = False) -> Run:
        resuming = out and resume and storage.has_begun(out)
        if out:
            self.origin.fingerprint()
        run = self.reopen(SEED.parse("seed", seed), out) if out and resuming else self.blank(seed)
        with ExitStack() as on_error:
            on_error.callback(run.close)
            if resuming:
                free = (name for name in self.named if name in FREE_TO_CHANGE)
                run.configure(**{name: getattr(self.config, name) for name in free})
            else:
                unused_settings.refuse(self.ineffective(task_facts(run.envs)))
            if self.tensorboard:
                run.saver.log_to_tensorboard()
            if out and not resuming:
                run.saver.keep_in(out)
            on_error.pop_all()
        return run

    def reopen(self, seed: int, folder: Path, *, for_sweep: bool = False) -> Run:
        """The run in `folder`, which is refused unless it is the one that this plan describes.

        What the call leaves out comes from the saved run. `for_sweep`, that must match too.
        """
        saved, config = storage.read(folder), self.config
        advice = STALE_SCORE if for_sweep else _TO_RESUME
        compared = vars(config).keys() - unused(config, ANY_TASK) if for_sweep else self.named
        provenance.refuse_another_run(folder, saved, self.origin.env, seed, config, compared)
        provenance.refuse_changes(folder, [*self.origin.changes(saved.origin).values()], advice)
        device = config.device if "device" in self.named else None
        run = loading.restore(folder, saved, self.origin, "cpu" if for_sweep else device)
        run.demos = self.demos
        changes = [] if acts_the_same(run.agent, saved.acts) else [loading.ACTS_DIFFERENTLY]
        try:
            if for_sweep or self.demos is not None:
                changes += provenance.demos_changes(saved, run.config, run.envs, self.demos)
        except UsageError as error:
            warnings.warn(f"The run goes on with its saved demonstrations. {error}", stacklevel=4)
        if changes:
            run.close()
        provenance.refuse_changes(folder, changes, advice)
        return run

    def ineffective(self, facts: Mapping[str, bool]) -> dict[str, str]:
        return unused_settings.ineffective(self.overrides, self.config, facts)


def ineffective_in_each(plans: Sequence[Plan]) -> list[dict[str, str]]:
    """Each one's overrides that do nothing. Plans may share one, but one of them must use it."""
    facts = []
    for plan in plans:
        with closing(plan.blank()) as run:
            facts.append(task_facts(run.envs))
    found = list(map(Plan.ineffective, plans, facts))
    nowhere = set.intersection(*map(unused, (plan.config for plan in plans), facts))
    unused_settings.refuse({k: why for one in found for k, why in one.items() if k in nowhere})
    return found
