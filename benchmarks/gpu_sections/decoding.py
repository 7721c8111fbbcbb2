"""Greedy decoding in the shape of SmolLM2-135M, with random weights, beside transformers."""

from functools import partial
from importlib.util import find_spec

import torch

from gpu_sections.harness import DEVICE, NONE, TOY, Section, attempt, ran, seconds, times, verdict
from polytoken.layers.config import BackboneConfig
from polytoken.models.generation import Prompt, Sampling, continue_ids
from polytoken.models.model import Model, ModelConfig
from polytoken.profiling.device import bandwidth
from polytoken.registry import Layout

SHAPE = BackboneConfig(depth=30, width=576, heads=9, kv_heads=3, hidden=1536)
VOCABULARY, PROMPT, NEW = 49_152, 16, 256
if TOY:
    SHAPE, VOCABULARY, PROMPT, NEW = BackboneConfig(depth=1, width=32, heads=2, kv_heads=1), 50, 2, 2


def time_transformers(ids, **how):
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=SHAPE.width,
        intermediate_size=SHAPE.hidden_width,
        num_hidden_layers=SHAPE.depth,
        num_attention_heads=SHAPE.heads,
        num_key_value_heads=SHAPE.key_heads,
        tie_word_embeddings=True,
        eos_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config).to(DEVICE).eval()
    work = partial(model.generate, ids.to(DEVICE), do_sample=False, max_new_tokens=NEW, pad_token_id=0, **how)
    work()  # with a static cache, it compiles
    return seconds(work, budget=3)


@torch.no_grad()
def compare(batch):
    layouts = {"text": Layout(id_sizes=(VOCABULARY,), axes=1)}
    model = Model(ModelConfig(backbone=SHAPE, layouts=layouts, causal=True)).to(DEVICE).eval()
    ids = torch.randint(1, VOCABULARY, (batch, PROMPT))
    prompts, greedy = [Prompt(row) for row in ids.tolist()], Sampling(temperature=0)
    ours = seconds(lambda: list(continue_ids(model, "text", prompts, NEW, None, greedy, [])), budget=3)
    peers = [
        attempt(partial(time_transformers, ids, **how)) if find_spec("transformers") and not TOY else "not installed"
        for how in ({}, {"cache_implementation": "static"})
    ]
    ratios = [peer / ours if ran(peer) else None for peer in peers]
    read = sum(weight.nbytes for weight in model.parameters()) * NEW
    share = NONE if TOY else f"{read / bandwidth(DEVICE, budget=0.3) / ours:.0%}"
    met = verdict(*(ratio and ratio >= aim for ratio, aim in zip(ratios, (3, 1.2), strict=True)))
    rates = [f"{batch * NEW / way:,.0f}" if ran(way) else way for way in (ours, *peers)]
    return [*rates, " / ".join(map(times, ratios)), share, met]


SECTIONS = {
    "decoding": Section(
        "Generation",
        "Tokens a second for 256 greedy tokens after a prompt of 16, in float32, with random weights in the shape of "
        "SmolLM2-135M. Reading the prompt and capturing the CUDA graph are included. The limit is one read of the "
        "weights a step.",
        ["polytoken", "transformers", "its compiled static cache", "speed-up", "of the bandwidth limit", "met"],
        {f"batch {batch}": ("≥ 3x / ≥ 1.2x", partial(compare, batch)) for batch in (1, 16)},
    )
}
