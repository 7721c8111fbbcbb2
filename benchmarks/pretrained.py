"""Public models in polytoken beside their own libraries.

    python benchmarks/pretrained.py [match] [generate] [banking77] [clothing48]

It downloads the models, and needs timm and transformers. After `make test`, PYTHONPATH=.venv/tokenizers-0 has those.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import public_data
import torch
from PIL import Image
from timing import print_table

import polytoken as pt

LLAMA, MINILM = "HuggingFaceTB/SmolLM2-135M", "sentence-transformers/all-MiniLM-L6-v2"
VIT, DINOV2 = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k", "facebook/dinov2-small"
TEXT = "The history of the printing press begins in the fifteenth century, when"
NEW_TOKENS = 32


@torch.no_grad()
def match():
    import timm
    import transformers as hf

    photo, rows = Image.open(public_data.DATA / "images/photos/chelsea.jpg"), []

    def text_model(name, kind):
        return kind.from_pretrained(name, dtype=torch.float32, use_kernels=False)(
            **hf.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt")
        )

    def timm_model(name):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        return model.forward_features(
            timm.data.create_transform(**timm.data.resolve_model_data_config(model))(photo)[None]
        )

    def dinov2(name):
        pixels = hf.AutoImageProcessor.from_pretrained(name, backend="pil")(photo, return_tensors="pt")
        return hf.AutoModel.from_pretrained(name, use_kernels=False)(**pixels).last_hidden_state

    originals = {
        LLAMA: lambda name: text_model(name, hf.AutoModelForCausalLM).logits,
        MINILM: lambda name: text_model(name, hf.AutoModel).last_hidden_state,
        VIT: timm_model,
        "timm/vit_small_patch14_dinov2.lvd142m": timm_model,
        DINOV2: dinov2,
    }
    for name, original in originals.items():
        run = pt.load(name, device="cpu")
        got = run.model(pt.pack([run.tokenize(TEXT if "text" in run.reader.options else photo)])).tokens
        got, want = got @ run.model.next_token_table("text").T if run.context else got, original(name)[0]
        rows.append([name, f"{(got - want).abs().max() / want.abs().max():.1e}"])
    print_table(["model", "largest difference over the largest value"], rows)


@torch.no_grad()
def generate():
    import transformers as hf

    run, tokenizer = pt.load(LLAMA), hf.AutoTokenizer.from_pretrained(LLAMA)
    device, rows = run.model.device, []
    theirs = hf.AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32, use_kernels=False).to(device)

    def timed(work):
        start = time.perf_counter()
        return work(), time.perf_counter() - start

    def peer(prompts, **how):
        ids = tokenizer(prompts, return_tensors="pt").to(device)
        new = theirs.generate(**ids, do_sample=False, max_new_tokens=NEW_TOKENS, pad_token_id=0, **how)
        return tokenizer.batch_decode(new[:, ids["input_ids"].shape[1] :], skip_special_tokens=True)

    ways = {
        "polytoken": lambda prompts: run.generate(prompts, temperature=0, max_new_tokens=NEW_TOKENS),
        "transformers": peer,
    }
    if device.type == "cuda":  # there transformers compiles its static cache by itself
        ways["compiled static cache"] = lambda prompts: peer(prompts, cache_implementation="static")
    weights = torch.ones(sum(weight.numel() for weight in run.model.parameters()), device=device)
    fastest_read = min(timed(lambda: weights.sum().item())[1] for _ in range(5))
    for batch in (1, 16):
        rounds = [[f"In {1900 + 20 * turn + row}, {TEXT}" for row in range(batch)] for turn in range(4)]
        results = [
            [timed(lambda way=way, prompts=prompts: way(prompts)) for way in ways.values()] for prompts in rounds
        ]
        same = all(turn[0][0] == turn[1][0] for turn in results)
        ours, *others = (statistics.median(turn[index][1] for turn in results[1:]) for index in range(len(ways)))
        beside = [f"{batch * NEW_TOKENS / seconds:.1f} ({seconds / ours:.2f}x)" for seconds in others]
        rows.append(
            [batch, f"{batch * NEW_TOKENS / ours:.1f}", *beside, f"{NEW_TOKENS * fastest_read / ours:.0%}", same]
        )
    print_table(["batch", *(f"{name}, tokens/s" for name in ways), "of the bandwidth limit", "same text"], rows)


def fitted(data, **how):
    torch.set_num_threads(1)
    start = time.process_time()
    run = pt.fit(data, cache=False, workers=1, **how)
    return f"accuracy {run.report['scores']['test']['label']['accuracy']:.1%}", time.process_time() - start


def banking77():
    how = {"inputs": {"text": "text"}, "target": "label", "split_column": "split", "init": MINILM}
    score, seconds = fitted(public_data.DATA / "text/banking77.csv", **how)
    print_table(["banking77", "test score", "CPU seconds"], [["polytoken from MiniLM", score, f"{seconds:.0f}"]])


def clothing48():
    import timm
    from recipe_peers import train_for
    from torchvision.datasets import ImageFolder

    with tempfile.TemporaryDirectory() as scratch:
        folder = public_data.clothing(Path(scratch))
        score, seconds = fitted(folder, domain="image", init=VIT)
        model = timm.create_model(f"hf-hub:{VIT}", pretrained=True, num_classes=10)
        read = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        splits = (zip(*ImageFolder(folder / split, read), strict=True) for split in ("train", "test"))
        train, test = ((torch.stack(pictures), torch.tensor(labels)) for pictures, labels in splits)
    peer = train_for(seconds / 60, model, train, test, lambda x: x, 20, 1e-4, time.process_time)
    print_table(
        ["clothing48", "test score", "CPU seconds"],
        [[n, s, f"{seconds:.0f}"] for n, s in (("polytoken", score), ("timm", peer))],
    )


if __name__ == "__main__":
    for section in sys.argv[1:] or ("match", "generate", "banking77", "clothing48"):
        torch.manual_seed(0)
        {"match": match, "generate": generate, "banking77": banking77, "clothing48": clothing48}[section]()
