import itertools
from dataclasses import replace

import pytest
import torch
from torch import nn

import polytoken as pt
from polytoken.models.generation import Decoder, Prompt, id_set, search_ids

SMALL = {"depth": 2, "decoder_depth": 3, "width": 32, "heads": 4}


def copy_stack(theirs, ours):
    norms = [[block.attention_norm, block.cross_norm, block.feed_forward_norm] for block in ours.blocks]
    own = [norm for norm in [*itertools.chain(*norms), ours.norm, ours.output_norm] if norm is not None]
    pairs = list(zip(own, [module for module in theirs.modules() if isinstance(module, nn.LayerNorm)], strict=True))
    for layer, block in zip(theirs.layers, ours.blocks, strict=True):
        pairs += [(block.attention.out, layer.self_attn.out_proj), (block.feed_forward.up, layer.linear1)]
        pairs += [(block.feed_forward.out, layer.linear2)]
        block.attention.qkv.load_state_dict(
            {"weight": layer.self_attn.in_proj_weight, "bias": layer.self_attn.in_proj_bias}
        )
        if cross := block.cross_attention:
            pairs += [(cross.out, layer.multihead_attn.out_proj)]
            for part, rows in ((cross.q, slice(32)), (cross.kv, slice(32, None))):
                weight, bias = layer.multihead_attn.in_proj_weight, layer.multihead_attn.in_proj_bias
                part.load_state_dict({"weight": weight[rows], "bias": bias[rows]})
    for module, source in pairs:
        module.load_state_dict(source.state_dict())


@pytest.mark.filterwarnings("ignore:.*nested_tensor")
@torch.no_grad()
def test_with_copied_weights_it_is_pytorchs_transformer():
    torch.manual_seed(0)
    model, theirs = pt.create_model("classic", ["text"], **SMALL).eval(), nn.Transformer(32, 4, 2, 3, 128).eval()
    for weight in theirs.parameters():
        weight += 0.2 * torch.randn_like(weight)
    copy_stack(theirs.encoder, model.backbone)
    copy_stack(theirs.decoder, model.decoder)
    sources, answers = [id_set(range(n)) for n in (5, 9)], [id_set(range(20, 20 + n)) for n in (7, 2)]
    written = model.write(pt.pack(answers), model(pt.pack(sources))).split([7, 2])
    for source, answer, got in zip(sources, answers, written, strict=True):
        x, y = (model._encode(pt.pack([tokens]))[0] for tokens in (source, answer))
        want = theirs(x, y, tgt_mask=theirs.generate_square_subsequent_mask(len(y)))
        torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*nested_tensor")
def test_the_preset_has_as_many_weights_as_pytorchs():
    with torch.device("meta"):
        model, theirs = pt.create_model("classic", ["text"]), nn.Transformer()
    ours = [*model.core_weights([]), *model.decoder.parameters()]
    assert sum(map(torch.numel, ours)) == sum(map(torch.numel, theirs.parameters()))


@torch.no_grad()
def test_a_class_token_reads_its_own_sample_with_its_relations_and_places(scrambled, samples):
    model = scrambled("molecule", "points", pooling="class")
    sets = [pt.tokenize(domain, x) for domain in ("molecule", "points") for x in samples[domain]]
    batch = [sets[0], [sets[3], sets[1]], sets[4], sets[0]]
    out = model(pt.pack(batch))
    assert len(out.tokens) == int(out.lengths.sum()) == len(out.source)
    torch.testing.assert_close(out.pooled, torch.cat([model(pt.pack([s])).pooled for s in batch]), atol=1e-4, rtol=1e-4)
    assert pt.create_model("classic", ["points"], outputs={"y": 2}, depth=1, width=16).config.pooling == "class"


def test_mixed_pooling_takes_a_class_token_only_where_there_is_one(scrambled, samples):
    model = scrambled("text", "molecule")
    model.config = replace(model.config, pooling="mixed", pretrained=("text",))
    out = model(pt.pack([pt.tokenize(domain, samples[domain][0]) for domain in ("text", "molecule")]))
    torch.testing.assert_close(out.pooled, torch.stack([out.tokens[0], out.tokens[out.lengths[0] :].mean(0)]))


@torch.no_grad()
def log_chances(model, sets, ids):
    """Of each id after the first, and of the next, with no cache."""
    if model.decoder:
        tokens = model.write(pt.pack([id_set(ids)]), model(pt.pack([sets])))
    else:
        tokens = model(pt.pack([[*sets, id_set(ids)]])).tokens[-len(ids) :]
    return (tokens @ model.next_token_table("text").T).log_softmax(1)


SHAPES = [
    {"decoder_depth": 1, "heads": 4, "kv_heads": 2},
    {"decoder_depth": 2, "rope": False, "post_norm": True, "input_norm": False},
    {"causal": True, "latents": {"points": 3, "molecule": 2}},
    {"causal": True, "latents": {"points": 3, "molecule": 2}, "rope": False},
]


@pytest.fixture
def prompts(samples):
    sets = [pt.tokenize(domain, samples[domain][0]) for domain in ("points", "molecule", "text")]
    return [Prompt([1], sets), Prompt([1], sets[1:2])]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", SHAPES)
@torch.no_grad()
def test_cached_steps_after_any_domain_equal_the_whole_pass(shape, device, scrambled, prompts):
    model = scrambled("text", "points", "molecule", **shape).to(device)
    decoder = Decoder(model, "text", 2, capacity=30, copies=2)
    steps = [decoder.read(prompts).clone(), *(decoder.step([id] * 4).clone() for id in (7, 8))]
    want = torch.stack([log_chances(model, prompt.sets, [1, 7, 8]) for prompt in prompts]).repeat_interleave(2, 0)
    torch.testing.assert_close(torch.stack(steps, 1).log_softmax(2), want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES[::2])
def test_a_beam_wide_enough_for_every_text_finds_the_best(shape, scrambled, prompts):
    model, allowed, end = scrambled("text", "points", "molecule", **shape), [5, 6], 9
    banned = [id for id in range(len(model.next_token_table("text"))) if id not in (*allowed, end)]
    texts = [[*ids, end][:3] for length in range(4) for ids in itertools.product(allowed, repeat=length)]

    def mean(prompt, ids):
        chances = log_chances(model, prompt.sets, [1, *ids[:-1]]).index_fill(1, torch.tensor(banned), -torch.inf)
        return chances.log_softmax(1)[range(len(ids)), ids].mean()

    best = [max(texts, key=lambda ids, prompt=prompt: mean(prompt, ids)) for prompt in prompts]
    assert search_ids(model, prompts, 3, 16, [end], banned) == [[id for id in ids if id != end] for ids in best]
