"""A recipe with the user's changes: everything that is decided before the data is read."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, get_type_hints

import numpy as np
import torch

from polytoken.datasets.examples import Example, Reader
from polytoken.layers.config import PRESETS, BackboneConfig, get_preset
from polytoken.models.model import Model
from polytoken.models.tuning import TUNINGS
from polytoken.recipes import Recipe, pretrained
from polytoken.recipes.recipe import Key
from polytoken.registry import Layout, OptionError, Options, get_domain
from polytoken.run.arguments import checked, plain
from polytoken.run.run import Run
from polytoken.tokenizers.options import choice
from polytoken.training.schedule import Schedule

_RECIPE_FIELDS = ("pooling", "label_smoothing", "window", "bias", "balance", "references", "masked_weight")
SETTING_NAMES = frozenset(
    [field.name for kind in (BackboneConfig, Schedule) for field in fields(kind)]
    + [*_RECIPE_FIELDS, "augment", "cache", "ensemble", "tune", "rank", "latents", "shared_frame"]
)
_FREE_FIELDS = ("dropout", "checkpointing")  # of a backbone, those that its weights do not depend on
_MOST_MODELS, _MOST_LATENTS, _LATENTS = 100, 1024, 8
_ADDED_DECODER_DEPTH = 2  # on a backbone that has only learnt to read
# Others lie from 0 to the largest 64-bit integer, and their own classes may ask for more.
_BOUNDS = {
    **dict.fromkeys(("depth", "width", "heads", "kv_heads", "hidden"), (1, 2**20)),
    "decoder_depth": (0, 2**10),
    "window": (1, 2**30),
    "rope_base": (1, 10**12),
    **dict.fromkeys(("label_smoothing", "averaging"), (0, 1)),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    recipes: Mapping[str, Recipe]  # by domain; the first one decides what the domains share
    options: Mapping[str, Options]  # by domain
    backbone: BackboneConfig
    schedule: Schedule
    augmenting: bool
    cache: bool
    ensemble: int
    start: Model | None  # the weights to begin from
    unused_options: Mapping[str, Options]  # of its pretrained domains, which a run keeps even if its data has none
    tune: str  # which weights go on learning
    rank: int  # of LoRA's changes
    latents: Mapping[str, int]  # by domain
    shared_frame: bool

    @property
    def lead(self) -> Recipe:
        return next(iter(self.recipes.values()))

    def keyed(self, domain: str, key: Key) -> Callable[[Any], Hashable]:
        return lambda x: key(x, self.options[domain])

    def fitted_options(self, domain: str, train_inputs: Sequence[Any]) -> dict[str, Any]:
        options = self.options[domain]
        return {**options, **self.recipes[domain].learn_options(train_inputs, options)}

    def layouts(self, reader: Reader) -> dict[str, Layout]:
        layouts = {}
        for domain, options in reader.options.items():
            layout = get_domain(domain).layout(options)
            if domain in reader.habits:
                shape = reader.habits[domain].feature_shape
                layout = replace(layout, feature_shape=None if shape is None else tuple(shape))
            if self.start is not None and (held := self.start.config.layouts.get(domain)):
                layout = replace(layout, encoder=held.encoder, places=held.places)
            window = self.recipes[domain].window
            layouts[domain] = layout if window is None else replace(layout, window=window)
        return layouts

    def member_schedule(self, member: int) -> Schedule:
        """Return the schedule of one model of the ensemble: its own seed, and its share of a time budget."""
        seed, minutes = self.schedule.seed, self.schedule.minutes
        own = int(np.random.SeedSequence([seed, member]).generate_state(1)[0]) if member else seed
        return replace(self.schedule, seed=own, minutes=minutes and minutes / self.ensemble)

    def augment(
        self, options: Mapping[str, Options], per_token: Sequence[bool], example: Example, rng: np.random.Generator
    ) -> Example:
        """`per_token` tells which of the example's targets label the tokens of its first set, and must follow them."""
        first, *others = example.sets
        if not self.augmenting or (any(per_token) and self.recipes[first.domain].augment_moves_content):
            return example
        first = first.replace(source=torch.arange(len(first))) if any(per_token) else first
        sets = [self.recipes[tokens.domain].augment(tokens, rng, options[tokens.domain]) for tokens in (first, *others)]
        if not any(per_token):
            return replace(example, sets=sets)
        moved = np.full(len(first), -1)
        moved[np.asarray(sets[0].source)] = np.arange(len(sets[0]))

        def followed(marks: np.ndarray) -> np.ndarray:
            rows = moved[marks[:, 0].astype(np.int64)]
            return np.column_stack([rows, marks[:, 1:]])[rows >= 0]

        return Example(sets, [followed(x) if own else x for x, own in zip(example.values, per_token, strict=True)])


def resolve_settings(
    recipes: Mapping[str, Recipe],
    preset: str | None,
    changes: Mapping[str, Any],
    start: Run | None,
    objectives: Collection[str],
) -> Settings:
    """Hand each of `changes` to the tokenizer, backbone, schedule or recipe that has a field of its name."""
    left = {name: plain(value) for name, value in changes.items()}
    taught = () if start is None else start.model.config.pretrained
    recipes, writing = _adapted(recipes, preset, start, objectives), "seq2seq" in objectives

    def take(kind: type, names: Sequence[str]) -> dict[str, Any]:
        kinds = get_type_hints(kind)
        return {
            name: checked(name, left.pop(name), kinds[name], *_BOUNDS.get(name, ())) for name in names if name in left
        }

    known = {domain: get_domain(domain).option_names for domain in recipes}
    for_tokenizers = {name: left.pop(name) for names in known.values() for name in names if name in left}
    options = {
        domain: _options(domain, recipe, {k: v for k, v in for_tokenizers.items() if k in known[domain]}, start)
        for domain, recipe in recipes.items()
    }
    backbone_names, schedule_names = ([field.name for field in fields(kind)] for kind in (BackboneConfig, Schedule))
    for_backbone, for_schedule = take(BackboneConfig, backbone_names), take(Schedule, schedule_names)
    for_recipe = take(Recipe, _RECIPE_FIELDS)
    augmenting, cache = (checked(name, left.pop(name, True), bool) for name in ("augment", "cache"))
    shared_frame = checked("shared_frame", left.pop("shared_frame", False), bool)
    latents = checked("latents", left.pop("latents", None), int | None, 1, _MOST_LATENTS)
    if not writing and (latents or for_backbone.get("decoder_depth")):
        raise ValueError("latents and decoder_depth belong to objective 'seq2seq'")
    ensemble = checked("ensemble", left.pop("ensemble", 1), int, 1, _MOST_MODELS)
    tune, rank = choice("tune", left.pop("tune", "full"), TUNINGS), checked("rank", left.pop("rank", 16), int, 1, 2**12)
    if tune != "full" and start is None:
        raise ValueError(f"tune={tune!r} needs init, the weights to keep")
    if tune == "lora" and for_schedule.get("precision") == "fp8":
        raise ValueError("fp8 layers have no adapters; choose another precision for tune='lora'")
    if left:
        choices = ", ".join(sorted(SETTING_NAMES.union(*known.values())))
        raise OptionError(f"unknown setting {next(iter(left))!r}; choose from {choices}")

    recipes = {domain: replace(recipe, **for_recipe) for domain, recipe in recipes.items()}
    lead = next(iter(recipes.values()))
    backbone = _backbone(lead, preset, for_backbone, start)
    decoder_depth = _decoder_depth(backbone, next(iter(recipes)), for_backbone, start) if writing else 0
    backbone = replace(backbone, decoder_depth=decoder_depth)
    latent_counts = _latents(recipes, latents, decoder_depth, start) if writing else {}
    if shared_frame and (latent_counts or "contrastive" in objectives):
        raise ValueError("shared_frame has no effect where inputs are read apart, by the resampler or to be aligned")
    if writing and not decoder_depth and "window" in for_recipe:
        raise ValueError("with no decoder, an answer must see its inputs; leave out window")
    if "contrastive" in objectives and for_schedule.get("batch_size") == 1:
        raise ValueError("objective 'contrastive' learns from the other rows of a batch, so batch_size must be over 1")
    # Recipes are tuned at the width of `tiny`; wider layers need smaller steps.
    rate = lead.schedule.learning_rate * min(1, PRESETS["tiny"].width / backbone.width)
    rates = {"learning_rate": rate}
    if taught:
        usual = pretrained.RATE * min(1, pretrained.WIDTH / backbone.width)
        rates["core_rate"] = min(usual, for_schedule.get("learning_rate", usual))
    return Settings(
        recipes=recipes,
        options=options,
        backbone=backbone,
        schedule=replace(lead.schedule, **{**rates, **for_schedule}),
        augmenting=augmenting and not shared_frame,  # it would move one set against the other
        cache=cache,
        ensemble=ensemble,
        start=None if start is None else start.model,
        unused_options={domain: start.reader.options[domain] for domain in taught} if start else {},
        tune=tune,
        rank=rank,
        latents=latent_counts,
        shared_frame=shared_frame,
    )


def _adapted(
    recipes: Mapping[str, Recipe], preset: str | None, start: Run | None, objectives: Collection[str]
) -> dict[str, Recipe]:
    """Return the domains' recipes as the objective and the model to start from need them."""
    taught, pooling = ((), None) if start is None else (start.model.config.pretrained, start.model.config.pooling)
    # A public model keeps its own way to read and to pool.
    own = replace(pretrained.RECIPE, pooling=pooling or "mean")
    adapted = {domain: own if domain in taught else recipe for domain, recipe in recipes.items()}
    first, lead = next(iter(adapted.items()))
    if "seq2seq" in objectives or "contrastive" in objectives:
        mixed = taught and "contrastive" in objectives and pooling in ("first", "mixed")
        # The public weights set the cost of a step, whichever input comes first.
        schedule = own.schedule if adapted.keys() & set(taught) else lead.schedule
        adapted[first] = replace(lead, schedule=schedule, pooling="mixed" if mixed else "mean", label_smoothing=0.0)
    elif set(objectives) == {"supervised"} and (preset == "classic" if start is None else pooling == "class"):
        adapted[first] = replace(lead, pooling="class")
    return adapted


def _latents(domains: Collection[str], count: int | None, decoder_depth: int, start: Run | None) -> dict[str, int]:
    """Without a decoder, the text is written after the other inputs, whose latents stand in for them."""
    held = {} if start is None else start.model.config.latents
    counts = {name: count or held.get(name, 0 if decoder_depth else _LATENTS) for name in domains if name != "text"}
    return {name: own for name, own in counts.items() if own}


def _options(domain: str, recipe: Recipe, changes: Options, start: Run | None) -> dict[str, Any]:
    earlier = {} if start is None else start.reader.options.get(domain, {})
    if "vocab" in earlier and "vocab" in changes:
        raise ValueError(f"the run to start from has its own {domain} vocabulary; leave out vocab")
    if start is not None and domain in start.model.config.pretrained and (fixed := changes.keys() - {"truncate"}):
        raise ValueError(f"a pretrained model reads {domain} in its own way; leave out {min(fixed)}")
    inherited = {name: value for name, value in earlier.items() if name not in recipe.relearnt}
    return get_domain(domain).resolve({**recipe.options, **inherited, **changes})


def _decoder_depth(backbone: BackboneConfig, lead: str, changes: Mapping[str, Any], start: Run | None) -> int:
    """Text is answered by a decoder, and other domains by the backbone itself, unless `start` decides otherwise."""
    if "decoder_depth" in changes or backbone.decoder_depth:
        return changes.get("decoder_depth", backbone.depth if start is None else backbone.decoder_depth)
    if start is not None:
        return 0 if start.model.config.causal else _ADDED_DECODER_DEPTH
    return backbone.depth if lead == "text" else 0


def _backbone(recipe: Recipe, preset: str | None, changes: Mapping[str, Any], start: Run | None) -> BackboneConfig:
    shape = replace(PRESETS["tiny"], **recipe.size) if preset is None else get_preset(preset)
    if start is None:
        return replace(shape, **{**recipe.backbone, **changes})
    held = start.model.config.backbone
    held = replace(held, decoder_depth=held.decoder_depth or changes.get("decoder_depth", 0))
    if differing := [k for k, v in changes.items() if k not in _FREE_FIELDS and v != getattr(held, k)] + ["preset"] * (
        preset is not None and (shape.depth, shape.width) != (held.depth, held.width)
    ):
        raise ValueError(f"the run to start from sets the model's shape; leave out {differing[0]}")
    free = {name: recipe.backbone.get(name, getattr(shape, name)) for name in _FREE_FIELDS}
    return replace(held, **{**free, **changes})
