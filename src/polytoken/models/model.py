"""Encoders, backbone and heads as one module."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from polytoken.batch import Batch, Content, Structure
from polytoken.encoders import create_encoder
from polytoken.encoders.grid import GridEncoder
from polytoken.encoders.resampler import Resampler
from polytoken.encoders.tables import TableEncoder
from polytoken.kernels.transfer import upload
from polytoken.layers.attention import plan_across
from polytoken.layers.cache import Context, KVCache, LayerCache
from polytoken.layers.config import BackboneConfig, get_preset
from polytoken.layers.rope import rotation
from polytoken.models.backbone import Backbone, TextDecoder, locality
from polytoken.models.heads import POOLINGS, SampleHead, pool
from polytoken.models.planning import plan
from polytoken.models.regrouping import coarsened, resampled, with_class_tokens
from polytoken.registry import Layout, Options, get_domain
from polytoken.tokens import MAX_RELATIONS

_WAVE_SIZE = 0.1  # as large as a new table's entries
_OPTIONAL = {"shared_frame": False, "decoder_depth": 0, "input_norm": True}


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    backbone: BackboneConfig
    layouts: Mapping[str, Layout]  # by domain
    outputs: Mapping[str, int] = field(default_factory=dict)  # each head's name and its count of classes or values
    latents: Mapping[str, int] = field(default_factory=dict)  # the domains to resample, and to how many tokens
    pooling: str = "mean"
    causal: bool = False  # ordered ids see only what precedes them; other sets are still seen whole
    bias: bool = True  # without it, attention is told of no relation or distance
    unit_length: bool = False  # of the pooled vectors
    untied: bool = False  # text's next token has a table of its own
    pretrained: Sequence[str] = ()  # the domains that the backbone learnt elsewhere
    shared_frame: bool = False  # what a run gives to `pack`

    def __post_init__(self) -> None:
        if not self.layouts:
            raise ValueError("a model needs at least one domain")
        if self.pooling not in POOLINGS:
            raise ValueError(f"unknown pooling {self.pooling!r}; choose from {', '.join(POOLINGS)}")
        if self.pooling == "class" and self.causal:
            raise ValueError("a class token comes first, so in a causal model it would see nothing")
        if self.backbone.decoder_depth and "text" not in self.layouts:
            raise ValueError("a decoder writes text: add that domain, or set decoder_depth to 0")
        for domain, count in self.latents.items():
            if domain not in self.layouts or count < 1:
                raise ValueError(f"latents must give some of {', '.join(self.layouts)} a count of at least 1")

    def to_json(self) -> dict[str, Any]:
        """Leave out the optional parts that are not in use, so that a model's digests do not depend on them."""
        stored = asdict(self)
        for fields in (stored, stored["backbone"]):
            for name, unused in _OPTIONAL.items():
                if fields.get(name) == unused:
                    del fields[name]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ModelConfig":
        layouts = {name: Layout(**layout) for name, layout in stored["layouts"].items()}
        return cls(**{**stored, "backbone": BackboneConfig(**stored["backbone"]), "layouts": layouts})


@dataclass(frozen=True)
class Output:
    tokens: Tensor  # [T', D]
    pooled: Tensor  # [B, D]
    answers: dict[str, Tensor]  # each head's [B, outputs]
    source: Tensor  # [T'] on the host: each row's token in the batch, -1 for a latent
    lengths: Tensor  # [B] on the host: each sample's count of rows

    def select(self, start: int, stop: int) -> "Output":
        """Return the output of the samples from `start` to `stop`."""
        samples = slice(start, stop)
        rows = slice(int(self.lengths[:start].sum()), int(self.lengths[:stop].sum()))
        answers = {name: answer[samples] for name, answer in self.answers.items()}
        return Output(self.tokens[rows], self.pooled[samples], answers, self.source[rows], self.lengths[samples])


class Model(nn.Module):
    """Reads a `Batch` of any mix of its domains."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        shape = config.backbone
        # Lists in the order of the config, since a domain or target may be named `type` or `a.b`.
        self.encoders = nn.ModuleList(create_encoder(*named, shape.width) for named in config.layouts.items())
        self.resamplers = nn.ModuleList(Resampler(shape, count) for count in config.latents.values())
        self.relation_bias = nn.ParameterList(_starting_bias(layout, shape) for layout in config.layouts.values())
        self.backbone = Backbone(shape)
        self.coarse_gain = nn.Parameter(torch.full((shape.width,), 0.1))
        self.mask = nn.Parameter(torch.full((shape.width,), 0.1))  # in place of a hidden token's content
        rows = config.layouts["text"].id_sizes[0] if config.untied else 0
        self.output_table = nn.Parameter(torch.zeros(rows, shape.width)) if rows else None
        self.heads = nn.ModuleList(SampleHead(shape.width, size) for size in config.outputs.values())
        self.class_token = nn.Parameter(torch.randn(1, shape.width) * 0.1) if config.pooling == "class" else None
        self.decoder = TextDecoder(shape) if shape.decoder_depth else None
        self.padded_size: Callable[[int], int] | None = None  # rounds the token count up, for compiled blocks

    @property
    def device(self) -> torch.device:
        return self.coarse_gain.device

    def forward(self, batch: Batch, cache: KVCache | None = None) -> Output:
        """With a `cache`, the batch is the prompts that `decode` goes on from."""
        if not isinstance(batch, Batch):
            raise ValueError(f"a model reads a Batch, not a {type(batch).__name__}: call pack([tokens]) first")
        x, structure, source = self._encode(batch)
        if self.class_token is None:
            tokens = self._read(x, structure, cache)
            pooled = self._pool(tokens, structure)
        else:
            longer, rows = with_class_tokens(structure)
            read = self._read(torch.cat([self.class_token, x]).index_select(0, upload(rows + 1, self.device)), longer)
            tokens, pooled = (
                read.index_select(0, upload(np.flatnonzero(i), self.device)) for i in (rows >= 0, rows < 0)
            )
        answers = {name: head(pooled) for name, head in zip(self.config.outputs, self.heads, strict=True)}
        pooled = nn.functional.normalize(pooled) if self.config.unit_length else pooled
        return Output(tokens, pooled, answers, torch.from_numpy(source), torch.from_numpy(structure.sample_lengths))

    def write(self, answers: Batch, read: Output) -> Tensor:
        """Pass one text a sample through the decoder, each token seeing those before it and all of `read`: [T, D]."""
        if self.decoder is None or answers.structure.domains != ("text",) * len(read.lengths):
            raise ValueError("write needs a model with a decoder, and one text for each sample that was read")
        x, structure, _ = self._encode(answers)
        own, positions = plan(structure, self.config.layouts, True, self.device)
        across = plan_across(structure.lengths, read.lengths.numpy(), self.device)
        return self.decoder.mix(x, own, positions, self.decoder.contexts(read.tokens, across))

    def decode(
        self, domain: str, ids: Tensor, positions: Tensor, layers: list[LayerCache], contexts: Sequence[Context] = ()
    ) -> Tensor:
        """Read one more id of each cached sample: [B] -> [B, D]. Nothing here waits for the device."""
        content = Content(
            ids=ids[:, None],
            features=None,
            positions=positions[:, None],
            lengths=np.ones(len(ids)),
            host_positions=None,
            id_bounds=(0, ()),
        )
        places = positions[:, None].expand(-1, 3)
        x = self._with_waves(self._encoder(domain)(content), domain, places)
        if self.decoder is not None:
            return self.decoder.mix(x, layers, places, contexts)
        return self.backbone(x, layers, places, self.relation_bias[0][:, None])  # ordered ids read no relation

    def core_weights(self, domains: Collection[str]) -> list[nn.Parameter]:
        """Return the weights of the blocks, and of reading and writing `domains`."""
        modules = [*self.backbone.children(), *(self._encoder(domain) for domain in domains)]
        own = [self.output_table] if self.output_table is not None and "text" in domains else []
        return [weight for module in modules for weight in module.parameters()] + own

    def head(self, name: str) -> SampleHead:
        """Return the head of an output, which also answers for single tokens."""
        head = self.heads[list(self.config.outputs).index(name)]
        assert isinstance(head, SampleHead)
        return head

    def next_token_table(self, domain: str) -> Tensor:
        """Return the next-token head [vocabulary, D], usually the domain's own table: logits are `tokens @ head.T`."""
        encoder = self._encoder(domain)
        if not (self.config.layouts[domain].sequential and isinstance(encoder, TableEncoder)):
            raise ValueError(f"{domain} tokens are not plain ordered ids, so they have no next token")
        assert encoder.table is not None
        return self.output_table if domain == "text" and self.output_table is not None else encoder.table

    def _pool(self, tokens: Tensor, structure: Structure) -> Tensor:
        lengths = structure.sample_lengths
        if self.config.pooling != "mixed":
            return pool(tokens, lengths, self.config.pooling)
        # Only a public model's own domain begins with a class token.
        firsts = np.take(structure.domains, structure.first_sets)
        marked = upload(np.isin(firsts, self.config.pretrained)[:, None], self.device)
        return torch.where(marked, pool(tokens, lengths, "first"), pool(tokens, lengths))

    def _encoder(self, domain: str) -> nn.Module:
        names = list(self.config.layouts)
        if domain not in names:
            raise ValueError(f"this model has no encoder for {domain!r}; it reads {', '.join(names)}")
        return self.encoders[names.index(domain)]

    def _encode(self, batch: Batch) -> tuple[Tensor, Structure, np.ndarray]:
        """Return the backbone's input [T', D], its structure, and each row's token in the batch."""
        before = batch.structure
        structure, source = before, np.arange(before.ends[-1])
        resamplers = dict(zip(self.config.latents, self.resamplers, strict=True))
        if resamplers.keys() & batch.contents.keys():
            structure, source = resampled(before, self.config.latents)
        parts, rows = [], []
        for domain, content in batch.contents.items():
            encoder = self._encoder(domain)
            _check_content(domain, content, self.config.layouts[domain])
            members = np.array([name == domain for name in before.domains])
            hidden = None if batch.hidden is None else upload(batch.hidden[before.per_token(members)], self.device)
            x = self._embed(encoder, content.to(self.device), hidden)
            positions = before.positions[before.per_token(members)]
            x = self._with_waves(x, domain, positions)
            if domain in resamplers:
                x = resamplers[domain](x, before.lengths[members], upload(positions, self.device))
            parts.append(x)
            rows.append(np.flatnonzero(structure.per_token(members)))
        if len(parts) == 1:
            return parts[0], structure, source
        return torch.cat(parts).index_select(0, upload(np.concatenate(rows).argsort(), self.device)), structure, source

    def _with_waves(self, x: Tensor, domain: str, positions: Tensor | np.ndarray) -> Tensor:
        """Add sinusoids of `positions` [n, 3], where neither RoPE nor a learned table tells the tokens' order."""
        layout, shape = self.config.layouts[domain], self.config.backbone
        if not (shape.rope or layout.places) and layout.axes:
            places = positions if isinstance(positions, Tensor) else upload(positions, self.device)
            x = x + _WAVE_SIZE * rotation(places, shape.width, shape.rope_base).flatten(1)
        return x if shape.input_norm else x / _WAVE_SIZE  # with no norm to do it, bring the input to unit size

    def _embed(self, encoder: nn.Module, content: Content, hidden: Tensor | None) -> Tensor:
        if hidden is None:
            return encoder(content).to(self.mask.dtype)
        if content.features is not None:  # an encoder may read a token's neighbours too
            blank = hidden.view(-1, *[1] * (content.features.ndim - 1))
            content = replace(content, features=content.features.masked_fill(blank, 0))
        placed = isinstance(encoder, TableEncoder | GridEncoder) and encoder.places is not None
        blanks = self.mask + cast(Any, encoder).placed(content) if placed else self.mask
        return torch.where(hidden[:, None], blanks, encoder(content))

    def _read(self, x: Tensor, structure: Structure, cache: KVCache | None = None) -> Tensor:
        layouts, count = self.config.layouts, len(x)
        size = None if self.padded_size is None else self.padded_size(count)
        seen = structure if self.config.bias else replace(structure, coords=None, edges=None, relations=None)
        attention_plan, positions = plan(seen, layouts, self.config.causal, self.device, size)
        # An absent domain's bias gets no gradient at all, not a zero one that Adam's momentum would act on.
        tables = [
            b if name in structure.domains else b.detach() for name, b in zip(layouts, self.relation_bias, strict=True)
        ]
        x = x if size is None else nn.functional.pad(x, (0, 0, 0, size - count))
        lengths = torch.from_numpy(structure.sample_lengths)
        plans = attention_plan if cache is None else cache.for_prompts(lengths, attention_plan)
        tokens = self.backbone(x, plans, positions, torch.stack(tables, 1))[:count]

        # A window sees only nearby tokens, so the backbone reads a scene again, ever coarser, until it sees it whole.
        if coarse := coarsened(structure, layouts):
            pooled, rows, sizes = coarse
            index = upload(rows, self.device)
            context = self._read(pool(tokens.index_select(0, index), sizes), pooled) * self.coarse_gain
            spread = context.index_select(0, upload(np.arange(len(sizes)).repeat(sizes), self.device))
            tokens = tokens.index_add(0, index, spread)
        return tokens


def _starting_bias(layout: Layout, shape: BackboneConfig) -> Tensor:
    nearness = torch.zeros(MAX_RELATIONS)
    nearness[: len(layout.nearness)] = torch.tensor(layout.nearness)
    return (locality(shape.heads)[:, None] * nearness).repeat(shape.depth, 1, 1)  # [depth, H, 16]


def _check_content(domain: str, content: Content, layout: Layout) -> None:
    """Refuse tokens made with other options than the model's: they would read the wrong rows of its tables."""
    advice = "tokenize with the options that the model was made for"
    least, greatest = content.id_bounds
    if len(greatest) != len(layout.id_sizes):
        raise ValueError(f"{domain} tokens have {len(greatest)} id fields, not {len(layout.id_sizes)}; {advice}")
    if least < 0 or any(top >= size for top, size in zip(greatest, layout.id_sizes, strict=True)):
        raise ValueError(f"{domain} ids run from {least} to {list(greatest)}, past {list(layout.id_sizes)}; {advice}")
    if layout.places and content.lengths.max() > layout.places:
        raise ValueError(f"a {domain} set has {content.lengths.max():,} tokens; this model reads {layout.places:,}")
    if content.features is not None and layout.feature_shape not in ((-1,), content.features.shape[1:]):
        found = tuple(content.features.shape[1:])
        raise ValueError(f"{domain} features have shape {found}, not {layout.feature_shape}; {advice}")


def create_model(
    preset: str = "tiny",
    domains: Iterable[str] | Mapping[str, Options] = ("text", "code", "image", "points", "molecule"),
    *,
    outputs: Mapping[str, int] | None = None,
    latents: Mapping[str, int] | None = None,
    pooling: str | None = None,
    causal: bool = False,
    bias: bool = True,
    **backbone: Any,
) -> Model:
    """Make an untrained model.

    `domains` lists names, or maps each to the options that its inputs are tokenized with.
    `backbone` overrides fields of the preset's `BackboneConfig`; for the rest see `ModelConfig`.
    """
    if isinstance(domains, str):
        domains = [domains]
    options = domains if isinstance(domains, Mapping) else {name: {} for name in domains}
    shape = get_preset(preset)
    config = ModelConfig(
        backbone=replace(shape, **{"decoder_depth": shape.decoder_depth * ("text" in options), **backbone}),
        layouts={name: get_domain(name).layout(chosen) for name, chosen in options.items()},
        outputs=dict(outputs or {}),
        latents=dict(latents or {}),
        pooling=pooling or ("class" if preset == "classic" and outputs else "mean"),
        causal=causal,
        bias=bias,
    )
    return Model(config)
