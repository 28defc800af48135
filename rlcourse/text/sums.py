"""The lessons' own task: the last digit of a sum of five digits."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from rlcourse.text.tasks import TextTask

TASK_ID = "Sums-v0"


def question(digits: Iterable[object]) -> str:
    return "+".join(map(str, digits)) + "="


def right_answer(prompt: str, completion: str) -> float:
    """1 if the completion ends with ">" and the right digit. What comes before is not looked at."""
    total = sum(int(character) for character in prompt if character.isdigit())
    return float(completion.endswith(f">{total % 10}"))


@cache
def sums() -> TextTask:
    """2,000 prompts, and 200 more that not even the pre-training has seen."""
    numbers = np.random.RandomState(0).permutation(100_000)[:2200]  # a stream that never changes
    prompts = tuple(question(f"{number:05}") for number in numbers)
    return TextTask(prompts[200:], right_answer, held_out=prompts[:200]).named(TASK_ID)
