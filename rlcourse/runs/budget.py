"""Settings that are each in range, and together ask for too much memory or too few steps."""

import warnings

import torch
from gymnasium import Space

from rlcourse._util.memory import total_memory
from rlcourse.config import BaseConfig
from rlcourse.envs.spaces import ObservationCodec
from rlcourse.errors import UsageError
from rlcourse.runs.history import History

_SIZES: tuple[str, ...] = ("num_envs", "rollout_steps", "batch_size", "hidden_size")
_SIZES += ("micro_batch", "prompts", "max_tokens")


def refuse_if_too_large(config: BaseConfig, observation_space: Space, on_cpu: bool) -> None:
    """A low estimate: four copies of each observation, and each layer's inputs and outputs."""
    codec, idle = ObservationCodec(observation_space), config.idle_settings()
    values = {name: value for name, value in vars(config).items() if name not in idle}
    stored = 4 * codec.size * codec.dtype().itemsize
    computed = on_cpu * 4 * config.hidden_size * 2 * config.hidden_layers
    rollout = config.num_envs * values.get("rollout_steps", 1) * values.get("unrolls_per_update", 1)
    replayed = "updates_per_step" in values  # so the networks never see a whole rollout
    needs = {
        "num_envs, rollout_steps or hidden_size": rollout * (stored + computed * (not replayed)),
        "batch_size or hidden_size": values.get("batch_size", 0) * (stored + computed),
        "hidden_size or hidden_layers": 32 * config.hidden_size**2 * (config.hidden_layers - 1),
    }
    for names, size in needs.items():
        if size > (memory := total_memory()):
            raise UsageError(
                f"An update would need about {size / 1e9:,.0f} GB of memory, and there are "
                f"{memory / 1e9:.1f} GB. Lower {names}."
            )


def warn_if_only_warmed_up(config: BaseConfig, history: History) -> None:
    warmup = vars(config).get("warmup_steps")
    if warmup and "warmup_steps" not in config.idle_settings() and not history.diagnostics:
        warnings.warn(
            f"The agent has learned nothing: total_steps={config.total_steps:,} ended before the "
            f"first update, which follows the warm-up of warmup_steps={warmup:,}. Raise the first "
            "or lower the second.",
            stacklevel=2,
        )


def explain_if_out_of_memory(error: BaseException, config: BaseConfig) -> None:
    """For what the estimate let through, and for a GPU's memory."""
    refused = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    if refused or isinstance(error, MemoryError | torch.OutOfMemoryError):
        used = config.settings().keys() - config.idle_settings().keys()
        names = " or ".join(name for name in _SIZES if name in used)
        raise UsageError(f"An update ran out of memory. Lower {names}.") from error
