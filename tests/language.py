"""A tiny random transformers model in a folder, and files of pairs."""

import json

import pytest
import torch

from rlcourse.text.sums import sums

TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% if m.role == 'assistant' %}<end>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
QUESTIONS = ["a", "bca", "ab cd", "dd"]


def save_tiny_model(folder, family="llama", template=TEMPLATE):
    """Its padding is its end token. GPT-2's positions are absolute, so a shift in them shows."""
    transformers, _ = pytest.importorskip("transformers"), pytest.importorskip("peft")
    tokenizers = pytest.importorskip("tokenizers")
    words = ["<end>", "<user>", "<assistant>", *"abcd <>&\n"]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({w: i for i, w in enumerate(words)}, []))
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=template
    )
    tokenizer.add_special_tokens({"additional_special_tokens": words[1:3]})
    sizes = {"vocab_size": len(words), "hidden_size": 32, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "max_position_embeddings": 128, "initializer_range": 0.15}
    sizes |= {"intermediate_size": 64} if family == "llama" else {}
    config = transformers.AutoConfig.for_model(family, bos_token_id=0, eos_token_id=0, **sizes)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def share_of_a(prompt, completion):
    return completion.count("a") / 6


def sum_pairs(count=60):
    """The chosen completion ends on 7."""
    return [
        {"prompt": prompt, "chosen": ">7", "rejected": f">{place % 7}"}
        for place, prompt in enumerate(sums().prompts[:count])
    ]


def write_pairs(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path
