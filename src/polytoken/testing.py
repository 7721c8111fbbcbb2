"""The contract tests that every domain must pass, for the authors of plug-ins. They need no test framework."""

import inspect
import pickle
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from polytoken.batch import pack
from polytoken.models.model import Model, create_model
from polytoken.registry import Layout, Options, get_domain, tokenize, tokenize_many
from polytoken.run import fit, load
from polytoken.run.settings import SETTING_NAMES
from polytoken.tokens import TENSOR_FIELDS, TokenSet

_SMALL: dict[str, Any] = {"depth": 1, "width": 32, "heads": 2}
_TOLERANCE = 1e-4


class _Fault(AssertionError):
    pass


def check_domain(name: str, samples: Iterable[Any], /, *, workers: int = 2, **options: Any) -> None:
    """Raise an `AssertionError` that says what to fix, unless the domain `name` keeps the contract on `samples`.

    Args:
        samples: Two or more small inputs that differ, also in size.
        workers: The processes that must give the same tokens as this one. 1 saves the seconds that they take to start.
        options: The tokenizer's.
    """
    get_domain(name).resolve(options)
    samples = [] if isinstance(samples, str | bytes) else list(samples)
    if len(samples) < 2:
        raise ValueError("check_domain needs a list of two or more samples, to put them in one batch")
    with _checking(name, "the declaration"):
        layout = get_domain(name).layout(options)
    sets = []
    for index, x in enumerate(samples):
        with _checking(name, f"sample {index}"):
            sets.append(tokenize(name, x, **options))
            _check_content(sets[-1], layout)
            _check_structure(sets[-1], layout)
            _check_provenance(sets[-1])
    # The samples' own warnings were given above.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        with _checking(name, "determinism"):
            again = tokenize_many(name, samples, **options)
            _require_same(sets, again, "on a second call; seed all sampling, and leave the input as it is")
        with _checking(name, "options"):
            _check_options(name, samples[0], options)
        with _checking(name, "pickling"):
            _check_pickling(sets)
        if workers != 1:
            with _checking(name, "other processes"):
                elsewhere = tokenize_many(name, samples, workers=workers, **options)
                _require_same(sets, elsewhere, "in another process; avoid hash(), the order of sets and global state")
        with _checking(name, "the model"):
            model = _scrambled_model(name, options, sets)
            _check_batch_mates(model, sets)
            _check_gradients(model, sets, own_encoder=layout.encoder is None)
        with _checking(name, "training, saving and loading"):
            _check_run(name, samples, options)


@contextmanager
def _checking(name: str, subject: str) -> Iterator[None]:
    try:
        yield
    except _Fault as fault:
        raise AssertionError(f"{name}, {subject}: {fault}") from None
    except Exception as error:  # the author's code may raise anything, and its traceback is kept
        raise AssertionError(f"{name}, {subject}: raised {type(error).__name__}: {error}") from error


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _Fault(fault)


def _require_same(sets: Sequence[TokenSet], others: Sequence[TokenSet], when: str) -> None:
    for index, (one, other) in enumerate(zip(sets, others, strict=True)):
        for field in (*TENSOR_FIELDS, "unit"):
            same = np.array_equal(np.asarray(getattr(one, field)), np.asarray(getattr(other, field)))
            _require(same, f"sample {index} has other {field} {when}")


def _check_content(tokens: TokenSet, layout: Layout) -> None:
    fields = 0 if tokens.ids is None else tokens.ids.shape[1]
    _require(
        fields == len(layout.id_sizes),
        f"ids has {fields} fields, and id_sizes={layout.id_sizes}; declare a size for each field",
    )
    for field, size in enumerate(layout.id_sizes):
        values = np.asarray(tokens.ids)[:, field]
        _require(
            values.min() >= 0 and int(values.max()) < size,
            f"field {field} of ids runs from {values.min()} to {values.max()}, and id_sizes allows 0 to {size - 1}",
        )
    if tokens.features is not None:
        shape = tuple(tokens.features.shape[1:])
        _require(
            layout.feature_shape in (shape, (-1,)),
            f"a token's features have shape {shape}, and feature_shape={layout.feature_shape}; declare the same",
        )
    for field_name in ("features", "positions", "coords", "origin"):
        if (tensor := getattr(tokens, field_name)) is not None:
            _require(tensor.isfinite().all(), f"{field_name} holds NaN or infinity; fill it in, or raise a ValueError")


def _check_structure(tokens: TokenSet, layout: Layout) -> None:
    if tokens.positions is not None:
        axes = tokens.positions.shape[1]
        _require(axes == layout.axes, f"positions has {axes} columns, and axes={layout.axes}; declare axes={axes}")
    unit = layout.unit if tokens.unit is None else tokens.unit
    _require(0 < unit < np.inf, f"unit is {unit}; it must be a positive length")
    _require(len(layout.nearness) <= len(layout.relations), "nearness has more values than there are relations")
    if tokens.edges is None or not tokens.edges.numel():
        return
    counts = {"edges": (len(tokens), "tokens"), "relations": (len(layout.relations), "declared relations")}
    for field, (count, what) in counts.items():
        values = np.asarray(getattr(tokens, field))
        _require(values.dtype.kind in "iu", f"{field} must be integers, not {values.dtype}")
        _require(
            values.min() >= 0 and values.max() < count,
            f"{field} run from {values.min()} to {values.max()}, and there are {count} {what}, counted from 0",
        )


def _check_provenance(tokens: TokenSet) -> None:
    count, source, labels = len(tokens), tokens.source, tokens.labels
    if source is not None or count > 1:  # a lone token is the whole input
        _require(
            isinstance(source, torch.Tensor | np.ndarray) and source.shape[:1] == (count,),
            f"source must be a tensor or an array with a row for each of the {count} tokens, such as its span",
        )
    _require(
        labels is not None and len(labels) == count and all(isinstance(label, str) for label in labels),
        f"labels must be a string for each of the {count} tokens, or a function that returns them",
    )


def _check_options(name: str, x: Any, options: Options) -> None:
    taken = inspect.signature(fit).parameters.keys() - {"settings"} | SETTING_NAMES
    for option in get_domain(name).option_names:
        _require(option not in taken, f"fit has an argument or a setting {option!r} of its own, so rename that option")
    with suppress(TypeError, ValueError):
        tokenize(name, x, **options, no_such_option=1)
        raise _Fault("a misspelt option is accepted; name each keyword in place of **options")


def _check_pickling(sets: Sequence[TokenSet]) -> None:
    try:
        copies = pickle.loads(pickle.dumps(sets))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise _Fault(f"tokens cannot go to another process ({error}); keep only plain values in info") from error
    _require_same(sets, copies, "after pickling")


def _scrambled_model(name: str, options: Options, sets: Sequence[TokenSet]) -> Model:
    """Return a small model whose every weight is far from its start, so that no zero hides a fault."""
    torch.manual_seed(0)
    model = create_model("tiny", {name: options}, **_SMALL).eval()
    with torch.no_grad():
        model(pack(sets))  # sizes an encoder that takes its width from the data
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
    return model


@torch.no_grad()
def _check_batch_mates(model: Model, sets: Sequence[TokenSet]) -> None:
    together = model(pack(sets))
    _require(together.tokens.isfinite().all(), "its output is not finite; keep features near unit size")
    for index, tokens in enumerate(sets):
        change = float((model(pack([tokens])).pooled[0] - together.pooled[index]).abs().max())
        _require(
            change <= _TOLERANCE,
            f"the output for sample {index} changes by {change:.2g} with its batch-mates; "
            "an encoder gets the tokens of all samples at once, and must not mix them",
        )


def _check_gradients(model: Model, sets: Sequence[TokenSet], own_encoder: bool) -> None:
    with torch.enable_grad():
        tokens = model.train()(pack(sets)).tokens
        tokens.backward(torch.randn_like(tokens))
    for name, weight in model.encoders[0].named_parameters():
        if weight.grad is not None:
            _require(weight.grad.isfinite().all(), f"the encoder's {name} gets a NaN or infinite gradient")
        elif own_encoder and weight.requires_grad:
            raise _Fault(f"the encoder's {name} gets no gradient; do not detach it, or add a sample that uses it")


def _check_run(name: str, samples: Sequence[Any], options: Options) -> None:
    table = {"input": samples, "value": np.linspace(0, 1, len(samples)), "split": ["train"] * len(samples)}
    what: dict[str, Any] = {"inputs": {"input": name}, "target": "value", "task": "regression", "split_column": "split"}
    how: dict[str, Any] = {"device": "cpu", "workers": 1, "quiet": True, "cache": False, "steps": 2}
    with tempfile.TemporaryDirectory() as folder:
        run = fit(table, out=folder, **what, **{**how, **options})
        loaded = load(folder, device="cpu")
    before, after = ([each.tokenize({"input": x})[0] for x in samples] for each in (run, loaded))
    _require_same(before, after, "with the stored options; JSON turns tuples into lists, and keys into strings")
    _require(
        np.allclose(run.embed(table, workers=1), loaded.embed(table, workers=1), atol=_TOLERANCE),
        "the loaded run gives other vectors; keep all of the encoder's state in parameters and buffers",
    )
