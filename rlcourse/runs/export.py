"""A greedy policy as an ONNX file, from the environment's own observations to its actions."""

import logging
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr
from copy import deepcopy
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor, nn

from rlcourse._util import devices
from rlcourse._util.files import replacing_for_user
from rlcourse.agent import BaseAgent
from rlcourse.distributions import mode_of
from rlcourse.envs.images import PreprocessedBox
from rlcourse.envs.spaces import ActionCodec, MaskSpace, ObservationCodec, Place, part_at
from rlcourse.errors import UsageError

_TRIED = 16


class _Policy(nn.Module):
    """It takes a tensor [B, ...] for each leaf of the observation space, and then any memory."""

    def __init__(self, agent: BaseAgent, observations: Space, actions: Space) -> None:
        super().__init__()
        self.agent = agent
        self._observations, self._actions = ObservationCodec(observations), ActionCodec(actions)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        count = len(self._observations.leaves)
        rows, held = self._observations.encode_tensors(inputs[:count]), inputs[count:]
        policy, memory = self.agent.policy_with_memory(rows, held[0] if held else None)
        return self._actions.tensor_decoder()(mode_of(policy)), *([memory] if held else [])


def export(
    agent: BaseAgent, observations: Space, actions: Space, act: Callable[[Any], Any], path: Path
) -> None:
    """The file is written only if ONNX Runtime then chooses what `act` does."""
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise UsageError(
            f"Exporting needs the extra called onnx ({error}). Install it with: pip install "
            "onnxscript onnxruntime"
        ) from None
    if path.suffix.lower() != ".onnx" or not path.parent.is_dir():
        raise UsageError(f"Cannot export to {path}: name an .onnx file in a folder that exists.")
    examples, inputs = _examples(observations, actions)
    copy = deepcopy(agent).eval()
    devices.move(copy, devices.CPU)
    if (memory := copy.blank_memory(_TRIED)) is not None:
        inputs["memory"] = memory.numpy(force=True)
    try:
        model = _traced(_Policy(copy, observations, actions).eval(), inputs)
        session = onnxruntime.InferenceSession(model)
        if isinstance(session.get_inputs()[0].shape[0], int):
            raise TypeError("it depends on the batch's size. Write x.shape[0] in place of len(x).")
        found, *_ = session.run(None, inputs)
    except Exception as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UsageError(f"{type(agent).__name__}.policy cannot be exported: {cause}") from error
    wanted = np.array([act(example) for example in examples], float)
    span = actions.high - actions.low if isinstance(actions, spaces.Box) else 0
    agree = np.isclose(found, wanted, 1e-4, 1e-3 * np.max(span)).reshape(_TRIED, -1).all(1)
    if agree.sum() < _TRIED - 1:  # rounding may break one tie the other way
        raise UsageError(
            f"{type(agent).__name__}.policy cannot be exported: in ONNX Runtime it acts otherwise "
            f"on {_TRIED - agree.sum()} of {_TRIED} observations. Is it random, or has it a state?"
        )
    with replacing_for_user(path) as file:
        file.write(model)


def _examples(observations: Space, actions: Space) -> tuple[list[Any], dict[str, np.ndarray]]:
    """Random observations, and the same as the file's inputs."""
    space, leaves = deepcopy(observations), ObservationCodec(observations).leaves
    space.seed(0)
    examples = [space.sample() for _ in range(_TRIED)]
    masked = isinstance(leaves[-1][1], MaskSpace)
    if masked:  # at least one choice of each component is legal
        counts = np.array(ActionCodec(actions).choices)
        for row, (_, mask) in enumerate(examples):
            mask[counts.cumsum() - 1 - row % counts] = 1

    def name(place: Place, leaf: Space) -> str:
        own = ".".join(map(str, ("observation", *place[masked:])))
        return "action_mask" if isinstance(leaf, MaskSpace) else own

    def kind(leaf: Space) -> type:
        has_origin = isinstance(leaf, PreprocessedBox) and leaf.origin is not None
        return np.float64 if has_origin and leaf.dtype != np.float32 else np.float32

    return examples, {
        name(place, leaf): np.array([part_at(one, place) for one in examples], kind(leaf))
        for place, leaf in leaves
    }


def _traced(policy: nn.Module, inputs: dict[str, np.ndarray]) -> bytes:
    batch = torch.export.Dim("batch")
    logging.disable(logging.CRITICAL)  # the exporter is very talkative
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            program = torch.onnx.export(
                policy,
                tuple(torch.from_numpy(values[:5]) for values in inputs.values()),
                input_names=list(inputs),
                output_names=["action", *["next_memory"] * ("memory" in inputs)],
                dynamic_shapes=(tuple({0: batch} for _ in inputs),),
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    return program.model_proto.SerializeToString()
