"""How a run preprocesses observations. It is chosen at the start and saved with the run.

It maps the name of each image to what its values are divided by, and the name of a part whose
numbers float32 would blur to the origin from which they are measured. Other parts are left out.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rlcourse.envs.images import PreprocessedBox, as_image
from rlcourse.envs.spaces import ObservationCodec, Place, leaves, name_of
from rlcourse.errors import UsageError

Preprocessing = Mapping[str, Any]  # a number for an image, and a list for an origin
_LARGEST_CODE = 31
_FAR = 1000  # from 0, both in itself and in units of its own range


def preprocessing_of(space: Space, *, stacks: bool = True) -> dict[str, Any]:
    """A run that was saved without any saw no `stacks` of colour frames as images."""
    chosen: dict[str, Any] = {}
    for place, leaf in leaves(space):
        if (image := as_image(leaf)) and (stacks or len(leaf.shape or ()) < 4):
            chosen[name_of(place)] = image.brightest
        elif isinstance(leaf, PreprocessedBox) and leaf.origin is not None:
            chosen[name_of(place)] = leaf.origin.tolist()
    return chosen


def preprocessed(
    space: Space, chosen: Preprocessing, downsample: int = 1, place: Place = ()
) -> Space:
    """An equal space, which codecs and networks read as `chosen` says, with smaller images."""
    if not place and downsample == 1 and chosen == preprocessing_of(space):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict(
            [
                (key, preprocessed(one, chosen, downsample, (*place, key)))
                for key, one in space.items()
            ]
        )
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(
            preprocessed(one, chosen, downsample, (*place, i)) for i, one in enumerate(space.spaces)
        )
    if not isinstance(space, spaces.Box):
        return space
    found = chosen.get(name_of(place))
    if image := as_image(space):
        if not found:
            return PreprocessedBox(space, None)
        if downsample > 1 and found <= _LARGEST_CODE and np.dtype(space.dtype).kind != "f":
            raise UsageError(
                f"The {name_of(place)} holds codes or flags, which cannot be averaged. Leave "
                "downsample at 1."
            )
        return PreprocessedBox(space, replace(image, brightest=found).downsampled(downsample))
    return PreprocessedBox(space, None, np.array(found, float)) if found else space


def infer_preprocessing(space: Space, batches: Iterable[np.ndarray]) -> dict[str, Any]:
    """An image of small codes is not divided, and a number that stays far from 0 gets an origin.

    `batches` of rows [N, D] are drawn only for as long as some part may be of either kind.
    """
    codec, chosen = ObservationCodec(space), preprocessing_of(space)
    low, high = np.full(codec.size, np.inf), np.full(codec.size, -np.inf)
    for rows in batches:
        low, high = np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))
        far = np.abs(low) >= _FAR * np.maximum(high - low, 1)
        doubtful: dict[str, Any] = {}
        for place, leaf in codec.leaves:
            name, columns, image = name_of(place), codec.columns[place], as_image(leaf)
            if not image:
                if far[columns].any():
                    doubtful[name] = np.where(far, low, 0)[columns].tolist()
            elif image.brightest == 255 and (top := high[columns].max()) <= _LARGEST_CODE:
                doubtful[name] = 1.0 if top else image.brightest
            elif image.brightest <= _LARGEST_CODE and np.dtype(leaf.dtype).kind in "iu":
                chosen[name] = 1.0
        if not doubtful:
            break
    return chosen | doubtful
