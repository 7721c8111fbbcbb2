"""Each domain's defaults for the one training loop."""

from importlib import import_module

from polytoken.recipes.recipe import Recipe

_DOMAINS = ("text", "code", "image", "points", "molecule", "number")


def get_recipe(domain: str) -> Recipe:
    """Return the domain's own recipe, or the plain one for a domain that has none."""
    return import_module(f"polytoken.recipes.{domain}").RECIPE if domain in _DOMAINS else Recipe()
