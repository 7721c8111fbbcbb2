from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import polytoken as pt
from polytoken.models.generation import Decoder, Prompt, Sampling, continue_ids
from polytoken.run.generation import Continuation
from polytoken.tokenizers.text import load_vocabulary

LOGITS = torch.tensor([0.1, 0.5, 0.15, 0.25]).log()
GREEDY, PROMPTS = Sampling(temperature=0), [[5], [9, 8, 7, 6, 5, 4, 3], [70, 80, 90]]
ASKED = [Prompt(ids) for ids in PROMPTS]


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-30}, [0, 1, 0, 0]),
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_k": 99, "top_p": 0.8}, [0, 0.5 / 0.9, 0.15 / 0.9, 0.25 / 0.9]),
        ({"banned": [0, 1]}, [0, 0, 0.375, 0.625]),
    ],
)
def test_how_often_each_id_is_drawn(settings, shares):
    drawn = Sampling(**settings).draw(LOGITS.expand(2000, 4), [torch.Generator().manual_seed(0)] * 2000)
    found = torch.tensor(drawn).bincount(minlength=4) / 2000
    assert found.tolist() == pytest.approx(shares, abs=0.04) and (found > 0).tolist() == [s > 0 for s in shares]


@torch.no_grad()
def uncached(model, ids):
    tokens = pt.TokenSet(domain="text", ids=ids, positions=range(len(ids)))
    return model(pt.pack([tokens])).tokens[-1] @ model.next_token_table("text").T


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "shape", [{}, {"heads": 4, "kv_heads": 2, "qk_norm": True}, {"norm": "layer", "post_norm": True, "rope": False}]
)
def test_the_cache_gives_each_prompt_what_it_gets_alone_and_uncached(shape, device, scrambled):
    model, texts = scrambled("text", causal=True, **shape).to(device), [list(ids) for ids in PROMPTS]
    for drawn in continue_ids(model, "text", ASKED, 10, 99, GREEDY, []):
        assert drawn == [int(uncached(model, text).argmax()) for text in texts]
        texts = [[*text, id] for text, id in zip(texts, drawn, strict=True)]


@torch.no_grad()
def test_a_step_over_the_whole_capacity_is_the_same_and_may_be_repeated(scrambled):
    """As a CUDA graph takes it."""
    model = scrambled("text", causal=True)
    decoder = Decoder(model, "text", len(PROMPTS), capacity=20)
    decoder.read(ASKED)
    decoder.ids.fill_(11)
    for _ in range(2):
        torch.testing.assert_close(
            decoder._logits(20), torch.stack([uncached(model, [*p, 11]) for p in PROMPTS]), atol=1e-4, rtol=1e-4
        )


@torch.no_grad()
def test_a_step_keeps_to_the_window(scrambled):
    model = scrambled("text", causal=True)
    model.config.layouts["text"] = replace(model.config.layouts["text"], window=2)
    decoder = Decoder(model, "text", 1, capacity=20)
    decoder.read(ASKED[1:2])
    torch.testing.assert_close(decoder.step([11])[0], uncached(model, [*PROMPTS[1], 11]), atol=1e-4, rtol=1e-4)


def test_word_order_counts_without_rope(scrambled):
    pooled = scrambled("text", rope=False)(
        pt.pack([pt.tokenize("text", x) for x in (" dog bit man", " man bit dog")])
    ).pooled
    assert (pooled[0] - pooled[1]).abs().max() > 1e-3


def test_a_text_that_outgrows_the_context_does_not_disturb_the_others(scrambled):
    model = scrambled("text", causal=True)
    together = list(zip(*continue_ids(model, "text", ASKED, 20, 8, GREEDY, []), strict=True))
    assert together == [tuple(id for (id,) in continue_ids(model, "text", [p], 20, 8, GREEDY, [])) for p in ASKED]


@given(st.text("ab 猫🦙", max_size=20), st.text("ab猫", min_size=1, max_size=3))
def test_streamed_pieces_are_whole_characters_and_end_before_the_stop(text, stop):
    vocabulary = load_vocabulary()
    stream = Continuation(vocabulary, [stop])
    pieces = [stream.add(id) for id in [*vocabulary.encode(text).tolist(), vocabulary.end, 65]]
    assert "".join(pieces) == text.partition(stop)[0]
