"""What the lessons ask of a language model, small or real."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rlcourse._util.tables import quoted
from rlcourse.errors import UsageError

PAD = -1  # fills a row on the left of a short prompt. No model attends to it


class LanguageModel(nn.Module):
    """Text to tokens, and tokens to the logits of the next token."""

    end: int  # the token that ends a completion, and fills its row from there on
    context: int  # the most tokens that a prompt and its completion can have together

    def forward(self, tokens: Tensor, last: int = 0) -> Tensor:
        """Logits [B, T, V] of what follows each of `tokens` [B, T], or only each of the `last`."""
        raise NotImplementedError

    def read(self, tokens: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        """Logits [B, V] of the next token, and a cache of all that has been read so far.

        Begin with the prompts and no cache. Then pass only the new tokens [B, 1], and the cache.
        """
        raise NotImplementedError

    def frozen(self) -> "LanguageModel":
        """The model as it is before training, for good."""
        raise NotImplementedError

    def tokens_of(self, text: str, *, prompt: bool) -> list[int]:
        raise NotImplementedError

    def text_of(self, tokens: list[int]) -> str:
        raise NotImplementedError

    def encode(self, prompts: Sequence[str]) -> Tensor:
        """Tokens [B, P], padded on the left so that every prompt ends in the last column."""
        rows = [self.tokens_of(prompt, prompt=True) for prompt in prompts]
        width = max(map(len, rows))
        return torch.tensor([[PAD] * (width - len(row)) + row for row in rows])

    def encode_completions(self, completions: Sequence[str]) -> Tensor:
        """Tokens [B, L]. Each row has an end token after its text, and more of them as padding."""
        rows = [self.tokens_of(completion, prompt=False) for completion in completions]
        width = max(map(len, rows)) + 1
        return torch.tensor([row + [self.end] * (width - len(row)) for row in rows])

    def decode(self, completions: Tensor) -> list[str]:
        """The text of each row [B, L], up to its first end token."""
        rows = [[*row, self.end] for row in completions.tolist()]
        return [self.text_of(row[: row.index(self.end)]) for row in rows]

    def refuse_if_too_long(self, prompt: str, more: int, of_what: str) -> None:
        """The context must hold the prompt, and `more` tokens after it."""
        if (length := len(self.tokens_of(prompt, prompt=True))) + more > self.context:
            raise UsageError(
                f"The prompt {quoted(prompt)} is too long: its {length} tokens and the {more} of "
                f"{of_what} exceed the model's context of {self.context}."
            )

    def positions_of(self, present: Tensor) -> Tensor:
        """Each token's place in its own text, given which are `present` [B, T] after the padding.

        Only the padding after a completion can run past the context.
        """
        return (present.cumsum(1) - 1).clamp(0, self.context - 1)
