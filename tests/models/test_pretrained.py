"""Imported models beside their own libraries. Small ones with random weights need no download."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import polytoken as pt
from polytoken.cli import main
from polytoken.datasets.examples import Example, pack_examples

TEXTS = ["The cat sat on the mat.", "猫 and   dog", "a"]
SHAPE = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
QUIET = {"quiet": True, "device": "cpu"}


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="needs transformers, which `make test` keeps in its own folder")


def assert_close(got, want):
    got, want = torch.as_tensor(got), torch.as_tensor(want)
    assert got.shape == want.shape and (got - want).abs().max() <= 1e-4 * want.abs().max()


@torch.no_grad()
def scramble(model):
    for weight in model.parameters():
        weight += 0.15 * torch.randn_like(weight)
    return model.eval()


def publish(folder, model, before=(), after=()):
    """Save a text model with a byte-level tokenizer whose ids 0 to 2 are special."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    specials = ["<s>", "</s>", "<mask>"]
    tokenizer = Tokenizer(
        models.BPE({p: i for i, p in enumerate(specials + sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processors.TemplateProcessing([*before, "$A", *after], None, [("<s>", 0), ("</s>", 1)])
    scramble(model).save_pretrained(folder, max_shard_size="40KB")
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def language_model(transformers, folder, family="Llama", before=("<s>",), **changes):
    torch.manual_seed(0)
    fields = SHAPE | {"vocab_size": 259, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1} | changes
    model = getattr(transformers, f"{family}ForCausalLM")(getattr(transformers, f"{family}Config")(**fields))
    return model, publish(folder, model, before)


def text_encoder(transformers, folder, family="Bert"):
    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(
        **SHAPE, vocab_size=259, max_position_embeddings=40, pad_token_id=2
    )
    model = getattr(transformers, f"{family}ForMaskedLM")(config)
    return model.base_model, publish(folder, model, ["<s>"], ["</s>"])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"tie_word_embeddings": True, "before": ()},
        {"family": "Qwen2"},
        {"family": "Mistral", "sliding_window": None},
    ],
)
@torch.no_grad()
def test_a_language_model_gives_the_same_logits_and_greedy_text(changes, transformers, tmp_path):
    theirs, tokenizer = language_model(transformers, tmp_path / "model", **changes)
    pt.load(tmp_path / "model", device="cpu").save(tmp_path / "run")
    run, wanted = pt.load(tmp_path / "run", device="cpu"), []
    for text in TEXTS:
        ids = torch.tensor([tokenizer.encode(text).ids])
        logits = run.model(pt.pack([run.tokenize(text)])).tokens @ run.model.next_token_table("text").T
        assert_close(logits, theirs(ids).logits[0])
        new = theirs.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=12)
        wanted.append(tokenizer.decode(new[0, ids.shape[1] :].tolist()))
    assert [text.replace("<mask>", "") for text in run.generate(TEXTS, temperature=0, max_new_tokens=12)] == wanted


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
@torch.no_grad()
def test_a_text_encoder_gives_the_same_vectors_and_refuses_a_long_text(family, transformers, tmp_path):
    theirs, tokenizer = text_encoder(transformers, tmp_path, family)
    run = pt.load(tmp_path, device="cpu")
    wanted = [theirs(torch.tensor([tokenizer.encode(text).ids])).last_hidden_state[0] for text in TEXTS]
    assert_close(run.model(pt.pack([run.tokenize(text) for text in TEXTS])).tokens, torch.cat(wanted))
    assert run.tokenize("a b")[0].source.tolist() == [[0, 0], [0, 1], [1, 2], [2, 3], [3, 3]]
    with pytest.raises(ValueError, match="reads at most"):
        run.tokenize("x" * 39)

    (tmp_path / "pooling").mkdir()
    (tmp_path / "pooling/config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": "pooling"} for kind in ("Pooling", "Normalize")]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    assert_close(pt.load(tmp_path, device="cpu").embed(TEXTS), torch.stack([x[0] / x[0].norm() for x in wanted]))


def picture(height=70, width=101):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))


@pytest.mark.parametrize("scale", [None, 0.5])
@torch.no_grad()
def test_a_timm_vit_gives_the_same_answer_from_the_same_picture(scale, tmp_path):
    timm = pytest.importorskip("timm")
    from safetensors.torch import save_file

    torch.manual_seed(0)
    name = "vit_tiny_patch16_224"
    theirs = scramble(timm.create_model(name, depth=2, img_size=48, num_classes=5, init_values=scale))
    reading = {
        "input_size": [3, 48, 48],
        "crop_pct": 0.9,
        "interpolation": "bicubic",
        "mean": [0.4, 0.5, 0.6],
        "std": [0.2, 0.3, 0.4],
    }
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name, "pretrained_cfg": reading}))
    save_file(theirs.state_dict(), tmp_path / "model.safetensors")
    run, pictures = pt.load(tmp_path, device="cpu"), [picture(), picture(31, 20)]
    pixels = torch.stack([timm.data.create_transform(**reading)(image) for image in pictures])
    assert_close(run.embed(pictures), theirs.forward_features(pixels)[:, 0])
    assert run.predict(pictures)["label_pred"].tolist() == theirs(pixels).argmax(1).tolist()

    tuned = torch.enable_grad()(pt.fit)(
        {"x": pictures, "y": [0, 1]}, inputs={"x": "image"}, target="y", init=run, steps=1, tune="frozen", **QUIET
    )
    assert_close(tuned.embed(pictures), run.embed(pictures))


@torch.no_grad()
def test_dinov2_gives_the_same_vectors_on_a_smaller_grid_than_it_trained_on(transformers, tmp_path):
    torch.manual_seed(0)
    theirs = scramble(transformers.Dinov2Model(transformers.Dinov2Config(**SHAPE, image_size=70, patch_size=14)))
    theirs.save_pretrained(tmp_path)
    reading = {
        "crop_size": {"height": 42},
        "size": {"shortest_edge": 42},
        "image_mean": [0.5] * 3,
        "image_std": [0.25] * 3,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(reading))
    run, image = pt.load(tmp_path, device="cpu"), picture(42, 42)
    pixels = (torch.tensor(np.array(image)).permute(2, 0, 1) / 255 - 0.5) / 0.25
    assert_close(run.model(pt.pack([run.tokenize(image)])).tokens, theirs(pixels[None]).last_hidden_state[0])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model_type": "gpt2"}, "architecture 'gpt2'"),
        ({"model_type": "llama", "rope_scaling": {"rope_type": "llama3"}} | SHAPE, "cannot express rope_scaling"),
        ({"model_type": "mistral", "sliding_window": 4096} | SHAPE, "cannot express sliding_window=4096"),
        ({"model_type": "bert", "position_embedding_type": "relative_key"}, "position_embedding_type='relative_key'"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "architecture 'resnet18'"),
        ({"architecture": "vit_tiny_patch16_224", "pretrained_cfg": {"input_size": [3, 224, 224]}}, "safetensors"),
        ({"model_type": "llama"}, "do not fit its configuration"),
    ],
)
def test_what_the_block_cannot_express_is_refused_by_name(config, cause, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=cause):
        pt.load(tmp_path)


def test_a_mistyped_run_is_not_looked_up_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("polytoken.run.hub._download", None)
    (tmp_path / "models").mkdir()
    for name in ("runs/assay", "models/assay", "assay", "./other/assay"):
        with pytest.raises(FileNotFoundError, match="not a run"):
            pt.load(name)


@pytest.mark.parametrize("tune", ["full", "frozen", "lora"])
def test_fine_tuning_changes_only_what_was_asked(tune, transformers, tmp_path):
    text_encoder(transformers, tmp_path / "model")
    table = {"x": [f"{word} {n}" for n in range(10) for word in ("good", "awful")], "y": ["up", "down"] * 10}
    how = {"inputs": {"x": "text"}, "target": "y", "steps": 40, "learning_rate": 0.02, "rank": 2} | QUIET
    pt.fit(table, init=tmp_path / "model", tune=tune, out=tmp_path / "run", **how)
    start, run = (pt.load(tmp_path / name, device="cpu") for name in ("model", "run"))
    assert run.evaluate(table)["scores"]["y"]["accuracy"] >= 0.9
    change = run.model.backbone.blocks[0].feed_forward.up.weight - start.model.backbone.blocks[0].feed_forward.up.weight
    rank = int(torch.linalg.matrix_rank(change, atol=1e-5))
    assert rank > 10 if tune == "full" else rank == (2 if tune == "lora" else 0)
    assert torch.equal(run.model.encoders[0].table, start.model.encoders[0].table) == (tune != "full")


@torch.no_grad()
def test_a_hidden_token_is_berts_own_mask_in_its_place(transformers, tmp_path):
    theirs, tokenizer = text_encoder(transformers, tmp_path)
    run, ids = pt.load(tmp_path, device="cpu"), tokenizer.encode("abc").ids
    got = run.model(pack_examples([Example(run.tokenize("abc"), hidden=np.arange(5) == 2)])).tokens
    assert_close(got, theirs(torch.tensor([[*ids[:2], 2, *ids[3:]]])).last_hidden_state[0])


def test_long_texts_are_cut_only_when_asked_and_a_low_rate_reaches_the_public_weights(transformers, tmp_path):
    text_encoder(transformers, tmp_path)
    table, how = {"x": ["x" * 39, "y" * 99], "y": [0, 1]}, {"inputs": {"x": "text"}, "target": "y", "init": tmp_path}
    with pytest.raises(ValueError, match="set truncate"):
        pt.fit(table, **how, **QUIET)
    run = pt.fit(table, truncate=True, steps=1, learning_rate=2e-5, **how, **QUIET)
    assert run.tokenize("x" * 99) == run.tokenize("x" * 38) and run.report["schedule"]["core_rate"] == 2e-5


def test_a_new_domain_leaves_a_frozen_backbones_old_outputs_as_they_were(transformers, tmp_path):
    text_encoder(transformers, tmp_path)
    start, table = pt.load(tmp_path, device="cpu"), {"s": ["CCO", "CN", "C"], "y": [0.5, 1.5, 0.1]}
    how = {"inputs": {"s": "molecule"}, "target": "y", "init": start} | QUIET
    begun = pt.fit(table, steps=1, learning_rate=1e-12, core_rate=1e-12, **how)
    assert max(bias.abs().max() for bias in (*begun.model.relation_bias, begun.model.backbone.distance_bias)) < 1e-9
    batch = pt.pack([start.tokenize(text) for text in TEXTS])
    for run in (begun, pt.fit(table, steps=5, tune="frozen", **how)):
        assert_close(run.model(batch).tokens.detach(), start.model(batch).tokens.detach())


def test_a_language_model_learns_a_text_and_the_command_continues_it(transformers, tmp_path, capsys):
    language_model(transformers, tmp_path / "model", max_position_embeddings=300)
    (tmp_path / "song.txt").write_text("row your boat. " * 40)
    how = {"domain": "text", "objective": "next", "steps": 50, "core_rate": 0.01} | QUIET
    run = pt.fit(tmp_path / "song.txt", init=tmp_path / "model", out=tmp_path / "run", **how)
    for change, cause in [({"tune": "frozen"}, "nothing to learn"), ({"objective": "masked"}, "not 'masked'")]:
        with pytest.raises(ValueError, match=cause):
            pt.fit(tmp_path / "song.txt", init=run, **how | change)
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main(["generate", str(tmp_path / "run"), "row your", "--temperature", "0", "--stop", "your", "--device", "cpu"])
    assert capsys.readouterr().out == " boat. row \n"
    with pytest.raises(ValueError, match="prompt 1 has 301 tokens with its marks; this run reads at most 300"):
        run.generate(["a", "b" * 300])
