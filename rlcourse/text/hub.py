"""A real model, through transformers, of which peft trains a LoRA adapter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from rlcourse._util.tables import quoted
from rlcourse.errors import UsageError
from rlcourse.text.model import PAD, LanguageModel

_TRANSFORMERS = "transformers>=5.27"  # whose models take their cache under that name


class _Reader(LanguageModel):
    """`call` is the network's forward pass."""

    def __init__(self, call: Callable[..., Any], tokenizer: Any, chat: bool, context: int) -> None:
        super().__init__()
        self._call, self.tokenizer, self.chat = call, tokenizer, chat
        self.end, self.context = tokenizer.eos_token_id, context

    def _outputs(self, tokens: Tensor, present: Tensor, **options: Any) -> Any:
        return self._call(
            input_ids=tokens.masked_fill(tokens == PAD, self.end),
            attention_mask=present.long(),
            position_ids=self.positions_of(present)[:, -tokens.shape[1] :],
            **options,
        )

    def forward(self, tokens: Tensor, last: int = 0) -> Tensor:
        outputs = self._outputs(tokens, tokens != PAD, logits_to_keep=last, use_cache=False)
        return outputs.logits[:, -last:]

    def read(self, tokens: Tensor, cache: Any = None) -> tuple[Tensor, Any]:
        earlier, past = cache or (tokens[:, :0] != PAD, None)
        present = torch.cat([earlier, tokens != PAD], dim=1)
        outputs = self._outputs(tokens, present, logits_to_keep=1, use_cache=True, cache=past)
        return outputs.logits[:, -1], (present, outputs.cache)

    def tokens_of(self, text: str, *, prompt: bool) -> list[int]:
        if prompt and self.chat:
            message = [{"role": "user", "content": text}]
            text = self.tokenizer.apply_chat_template(
                message, add_generation_prompt=True, tokenize=False
            )
        tokens = self.tokenizer.encode(text, add_special_tokens=prompt and not self.chat)
        if text and not tokens:
            raise UsageError(f"The model's tokenizer makes no token of {quoted(text)}.")
        return tokens

    def text_of(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens, skip_special_tokens=True)


class HubModel(_Reader):
    """Only the adapter is in its `state_dict`. The rest comes from `name` whenever it is made."""

    def __init__(self, name: str, lora_rank: int, chat_template: bool) -> None:
        with _explained(name):
            import peft
            import transformers
            from transformers.utils.versions import require_version

            require_version(_TRANSFORMERS)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            network = transformers.AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True, dtype=torch.float32
            )
        if hasattr(network, "peft_config"):
            raise UsageError(
                f"{name} is an adapter, and model must be a whole model. Merge the two first: "
                "AutoPeftModelForCausalLM.from_pretrained(...).merge_and_unload()."
            )
        if tokenizer.eos_token_id is None:
            raise UsageError(f"The model {name} needs a tokenizer that has an end token.")
        adapter = peft.LoraConfig(
            r=lora_rank,
            lora_alpha=2 * lora_rank,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        chat = chat_template and bool(tokenizer.chat_template)
        context = getattr(network.config, "max_position_embeddings", 10**9)
        # Dropout stays off, or the same text would get another probability each time.
        adapted: Any = peft.get_peft_model(network, adapter).eval()
        super().__init__(adapted.forward, tokenizer, chat, context)
        self.network = adapted
        self.register_state_dict_post_hook(_keep_adapter_only)
        self.register_load_state_dict_pre_hook(_fill_in_the_rest)

    def frozen(self) -> LanguageModel:
        """The same weights with the adapter off, so it takes no memory."""
        call = partial(_without_adapter, self.network)
        return _Reader(call, self.tokenizer, self.chat, self.context)

    def save_as(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as draft:
            self.network.save_pretrained(draft, save_embedding_layers=False)
            self.tokenizer.save_pretrained(draft)
            for file in Path(draft).iterdir():
                file.replace(folder / file.name)


@torch.no_grad()
def _without_adapter(network: Any, **inputs: Any) -> Any:
    with network.disable_adapter():
        return network(**inputs)


def _rest(model: HubModel, prefix: str) -> dict[str, Tensor]:
    state = model.network.state_dict(prefix=f"{prefix}network.")
    return {key: value for key, value in state.items() if ".lora_" not in key}


def _keep_adapter_only(model: HubModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for key in _rest(model, prefix):
        del state[key]


def _fill_in_the_rest(model: HubModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update(_rest(model, prefix))


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        if Path(name).is_absolute() and not Path(name).is_dir():
            raise OSError("There is no such folder.")
        yield
    except ImportError as error:
        raise UsageError(
            f"model= needs the extra called llm, and a package is missing ({error}). Install it "
            f'with: pip install "{_TRANSFORMERS}" peft'
        ) from None
    except Exception as error:  # each library underneath has kinds of its own
        said = " ".join(str(error).split())[:400]
        if "trust_remote_code" in str(error):
            said = "It needs code of its own, and the course never runs a model's code."
        raise UsageError(
            f"Cannot open the model {name!r} as a folder or a hub id. {said}"
        ) from None
