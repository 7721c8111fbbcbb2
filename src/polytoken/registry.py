"""What a domain declares, and `tokenize`, which finds a domain by name."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from importlib import import_module, metadata
from itertools import islice, tee
from pathlib import PurePath
from typing import Any, TypeVar

from polytoken.files import suffix
from polytoken.tokens import MAX_RELATIONS, TokenSet
from polytoken.workers import check_workers, in_workers

Options = Mapping[str, Any]
_Tokenizer = TypeVar("_Tokenizer", bound=Callable[..., TokenSet])

# Each registers itself when imported, as a plug-in of the entry-point group does.
_CORE = ("text", "code", "image", "points", "molecule", "graph", "number")
# Nothing else in the package depends on these, so a user's own domain may take one of their names.
BUILT_IN = (*_CORE, "protein", "mesh", "voxels", "cad", "robot")
_PACKAGE = "polytoken.tokenizers."
_PLUG_IN_GROUP = "polytoken.domains"
_SHARE_A_WORKER, _JOBS_A_WORKER, _JOBS_AHEAD = 2048, 16, 8


class OptionError(TypeError, ValueError):
    """An unknown keyword: a `TypeError` as in any Python call, and a `ValueError` as all bad input is."""


@dataclass(frozen=True, kw_only=True)
class Layout:
    """What a domain's token sets hold under one choice of options: all that a model needs to know."""

    id_sizes: tuple[int, ...] = ()  # the number of values of each field of `ids`
    pieces: int = 0  # this many last fields spell a word: they share one table, and 0 is blank
    feature_shape: tuple[int, ...] | None = None  # of one token; (-1,) takes the width from the data
    axes: int = 0  # columns of `positions`
    places: int = 0  # positions with a learned vector of their own, as BERT and ViT have
    relations: tuple[str, ...] = ()
    nearness: tuple[float, ...] = ()  # each relation's starting bias, about 0 to 1; 0 where not given
    unit: float = 1.0  # a typical distance between neighbours, in the units of `coords`
    window: int | None = None  # a token sees this many tokens on each side; None for all
    encoder: str | None = "default"  # a built-in encoder's name; None where the domain brings its own

    def __post_init__(self) -> None:
        vars(self).update({name: tuple(value) for name, value in vars(self).items() if isinstance(value, list)})
        if len(self.relations) > MAX_RELATIONS:
            raise ValueError(f"a domain may declare {MAX_RELATIONS} relations, not {len(self.relations)}")
        if self.window is not None and self.window < 1:
            raise ValueError(f"window must be at least 1, not {self.window}")

    @property
    def sequential(self) -> bool:
        """Whether tokens are plain ordered ids, the only kind that is read causally and generated."""
        return self.axes == 1 and len(self.id_sizes) == 1 and self.feature_shape is None and not self.relations


@dataclass(frozen=True, kw_only=True)
class Domain:
    name: str
    tokenizer: Callable[..., TokenSet]
    declared: Mapping[str, Any]  # fields of `Layout`, each a value or a function of the resolved options
    encoder: Callable[..., Any] | None  # (layout, width) -> nn.Module, where the domain brings its own
    suffixes: tuple[str, ...]  # the files of a folder that are this domain's; all of them if empty
    written: bool  # whether a `str` is content; if not, it is a path
    each: Callable[..., Iterator[Any]] | None  # (inputs, **options) -> their tokens or errors, if that is faster
    array_axes: int  # an array with more is a stack of inputs
    linking: tuple[str, ...]  # suffixes of files whose tokens depend on other files too
    records: tuple[str, ...]  # the usual columns of its content, if one of its files may hold many inputs
    elements: Callable[[Any, TokenSet], Any]  # (x, its tokens) -> the token of each thing that a user labels
    recipe: Any  # the `Recipe` that a plug-in brings, or None

    @property
    def built_in(self) -> bool:
        return self.tokenizer.__module__.startswith(_PACKAGE)

    @cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.tokenizer).parameters.values())[1:]

    @cached_property
    def option_names(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {p.name: p.default for p in self._parameters if p.default is not p.empty}

    def resolve(self, options: Options) -> dict[str, Any]:
        """Return `options` with every default filled in."""
        if options and not any(p.kind is p.VAR_KEYWORD for p in self._parameters):
            known = self.option_names
            for option in options:
                if option not in known:
                    raise OptionError(f"{self.name} has no option {option!r}; it has: {', '.join(known) or 'none'}")
        return self.defaults | dict(options)

    def layout(self, options: Options | None = None) -> Layout:
        resolved = self.resolve(options or {})
        return Layout(**{name: value(resolved) if callable(value) else value for name, value in self.declared.items()})


_DOMAINS: dict[str, Domain] = {}


def register(
    name: str,
    *,
    encoder: str | Callable[..., Any] = "default",
    suffixes: Sequence[str] = (),
    written: bool = True,
    records: Sequence[str] = (),
    each: Callable[..., Iterator[Any]] | None = None,
    array_axes: int = 1,
    linking: Sequence[str] = (),
    elements: Callable[[Any, TokenSet], Any] = lambda x, tokens: range(len(tokens)),
    recipe: Any = None,
    **layout: Any,
) -> Callable[[_Tokenizer], _Tokenizer]:
    """Make the decorated function `(x, **options) -> TokenSet` the tokenizer of the domain `name`.

    `layout` takes the fields of `Layout`. One that depends on the tokenizer's options is given as a
    function of the resolved options: `feature_shape=lambda options: (options["samples"],)`.

    With `records`, a file that has one of `suffixes` and is a table of records, as SDF and FASTA are, is read as
    many inputs, each a `str`. It names the columns in which tables usually have such content.

    `elements(x, tokens)` returns, for each word, pixel or other part of `x` that can have a label of its own, the
    index of the token that holds it, or -1. By default those parts are the tokens.

    One input has at most `array_axes` axes. The tokens of a file with a `linking` suffix are never cached, since it
    refers to other files.

    `each(inputs, **options)` yields many inputs' tokens or `ValueError`s, where that is faster than one by one.

    `recipe` is the `Recipe` whose defaults `fit` uses.
    """
    if not isinstance(name, str):
        raise ValueError('a domain needs a name, as in @register("ecg", ...)')
    known = [field.name for field in fields(Layout)]
    if unknown := [field for field in layout if field not in known]:
        raise OptionError(f"a domain cannot declare {unknown[0]!r}; choose from {', '.join(known)}")
    endings = [suffixes] if isinstance(suffixes, str) else suffixes

    def decorate(tokenizer: _Tokenizer) -> _Tokenizer:
        domain = Domain(
            name=name,
            tokenizer=tokenizer,
            declared=layout | {"encoder": encoder if isinstance(encoder, str) else None},
            encoder=None if isinstance(encoder, str) else encoder,
            suffixes=tuple(suffix(PurePath(f"file.{ending}")) for ending in endings),
            written=written,
            each=each,
            array_axes=array_axes,
            linking=tuple(linking),
            records=(records,) if isinstance(records, str) else tuple(records),
            elements=elements,
            recipe=recipe,
        )
        if name in _CORE and not domain.built_in:
            raise ValueError(f"{name!r} is a built-in domain; choose another name")
        if not (domain.built_in and name in _DOMAINS):
            _DOMAINS[name] = domain
        return tokenizer

    return decorate


def domains() -> list[str]:
    """Return the name of every domain: built in, installed as a plug-in, or registered here."""
    return sorted({*BUILT_IN, *_DOMAINS, *metadata.entry_points(group=_PLUG_IN_GROUP).names})


def get_domain(name: str) -> Domain:
    if not isinstance(name, str):
        raise ValueError(f"a domain is given by its name, not as {name!r:.80}")
    if name not in _DOMAINS and name not in _CORE:
        for plug_in in metadata.entry_points(group=_PLUG_IN_GROUP, name=name):
            plug_in.load()
    if name not in _DOMAINS and name in BUILT_IN:
        import_module(_PACKAGE + name)
    if name not in _DOMAINS:
        raise ValueError(f"unknown domain {name!r}; choose from {', '.join(domains())}")
    return _DOMAINS[name]


def tokenize(domain: str, x: Any, /, **options: Any) -> TokenSet:
    """Turn one input into a `TokenSet`. Bad input raises a `ValueError` or an `OSError`."""
    found = get_domain(domain)
    found.resolve(options)
    return _tokenize(found, options, x)


def tokenize_many(domain: str, inputs: Iterable[Any], /, *, workers: int = 1, **options: Any) -> list[TokenSet]:
    """Return `tokenize` of each input, in order, using `workers` processes."""
    results = []
    for index, result in enumerate(try_tokenize(domain, inputs, options, workers)):
        if isinstance(result, Exception):
            raise (OSError if isinstance(result, OSError) else ValueError)(f"input {index}: {result}") from result
        results.append(result)
    return results


def try_tokenize(
    domain: str, inputs: Iterable[Any], options: Options, workers: int = 1
) -> Iterator[TokenSet | ValueError | OSError]:
    """Yield each input's `TokenSet`, or the error that says why it has none, in order."""
    found = get_domain(domain)
    found.resolve(options)
    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        raise ValueError("expected a list of inputs, not a single one")
    check_workers(workers)
    if workers == 1:
        yield from _attempts(found, options, inputs)
        return

    def jobs(remaining: Iterator[Any]) -> Iterator[list[Any]]:
        while share := list(islice(remaining, _SHARE_A_WORKER * workers)):
            # A job costs as much as a small molecule, so each holds many inputs; several a worker even out the load.
            size = -(-len(share) // (_JOBS_A_WORKER * workers))
            yield from (share[start : start + size] for start in range(0, len(share), size))

    for attempts in in_workers(partial(_attempt_all, found, options), jobs(iter(inputs)), workers, ahead=_JOBS_AHEAD):
        yield from attempts


def _tokenize(domain: Domain, options: Options, x: Any) -> TokenSet:
    try:
        tokens = domain.tokenizer(x, **options)
    except ValueError as error:
        if (named := _naming_file(domain, x, error)) is not error:
            raise named from error
        raise
    if not isinstance(tokens, TokenSet) or tokens.domain != domain.name:
        raise TypeError(f"the {domain.name} tokenizer must return TokenSet(domain={domain.name!r}, ...)")
    return tokens


def _naming_file(domain: Domain, x: Any, error: ValueError) -> ValueError:
    is_file = isinstance(x, PurePath) or (isinstance(x, str) and not domain.written)
    return ValueError(f"{x}: {error}") if is_file and str(PurePath(x)) not in str(error) else error


def _attempt(domain: Domain, options: Options, x: Any) -> TokenSet | ValueError | OSError:
    try:
        return _tokenize(domain, options, x)
    except (ValueError, OSError) as error:
        return error


def _attempts(domain: Domain, options: Options, inputs: Iterable[Any]) -> Iterator[TokenSet | ValueError | OSError]:
    if each := domain.each:
        inputs, ahead = tee(inputs)
        try:
            results = each(ahead, **domain.resolve(options))
        except ValueError:  # a bad option, which is every input's error
            results = map(partial(_attempt, domain, options), ahead)
        pairs = zip(inputs, results, strict=True)
        return (_naming_file(domain, x, got) if isinstance(got, ValueError) else got for x, got in pairs)
    return map(partial(_attempt, domain, options), inputs)


def _attempt_all(domain: Domain, options: Options, inputs: list[Any]) -> list[TokenSet | ValueError | OSError]:
    return list(_attempts(domain, options, inputs))
