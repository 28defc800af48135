"""How a run sees its task's images. It is settled at the start and saved with the run.

A view maps the name of each image to what its values are divided by. Other parts are no images.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from gymnasium import Space, spaces

from rlcourse.envs.images import SettledBox, as_image
from rlcourse.envs.spaces import Place, leaves, name_of

View = Mapping[str, float]
_LARGEST_CODE = 31


def view_of(space: Space, *, stacks: bool = True) -> dict[str, float]:
    """A run that was saved without a view saw no `stacks` of colour frames as images."""
    return {
        name_of(place): image.brightest
        for place, leaf in leaves(space)
        if (image := as_image(leaf)) and (stacks or len(leaf.shape or ()) < 4)
    }


def viewed(space: Space, view: View, place: Place = ()) -> Space:
    """An equal space, which codecs and networks read as `view` says."""
    if not place and view == view_of(space):
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, viewed(one, view, (*place, key))) for key, one in space.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(viewed(one, view, (*place, i)) for i, one in enumerate(space.spaces))
    if isinstance(space, spaces.Box) and (image := as_image(space)):
        brightest = view.get(name_of(place))
        return SettledBox(space, replace(image, brightest=brightest) if brightest else None)
    return space


def view_for_codes(space: Space, batches: Iterable[np.ndarray]) -> dict[str, float]:
    """An image that holds only small codes is not divided at all.

    `batches` of rows [N, D] are drawn only for as long as some image may be one of codes.
    """
    view, columns, start = view_of(space), {}, 0
    for place, leaf in leaves(space):
        if image := as_image(leaf):
            end = start + math.prod(image.shape)
            if image.brightest == 255:
                columns[name_of(place)] = slice(start, end)
            elif image.brightest <= _LARGEST_CODE and np.dtype(leaf.dtype).kind in "iu":
                view[name_of(place)] = 1.0
            start = end
    largest = dict.fromkeys(columns, 0.0)
    remaining = iter(batches)
    while largest and (rows := next(remaining, None)) is not None:
        largest = {name: max(top, rows[:, columns[name]].max()) for name, top in largest.items()}
        largest = {name: float(top) for name, top in largest.items() if top <= _LARGEST_CODE}
    return view | {name: 1.0 for name, top in largest.items() if top}
