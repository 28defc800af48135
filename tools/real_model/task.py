"""The task of the GRPO lesson's last run."""

import random
import re

from rlcourse import TextTask

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 16


def ends_on_the_sum(prompt: str, completion: str) -> float:
    first, second = map(int, re.findall(r"\d+", prompt))
    return float(re.findall(r"\d+", completion)[-1:] == [str(first + second)])


def additions() -> TextTask:
    questions = [f"What is {a} + {b}?" for a in range(10, 50) for b in range(10, 50)]
    random.Random(0).shuffle(questions)
    return TextTask(questions[200:], ends_on_the_sum, held_out=questions[:200])
