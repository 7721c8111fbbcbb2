"""Each domain's defaults for the one training loop."""

from importlib import import_module

from polytoken.recipes.recipe import Recipe
from polytoken.registry import get_domain


def get_recipe(domain: str) -> Recipe:
    """Return the domain's own recipe, or the plain one for a domain that has none."""
    found = get_domain(domain)
    if found.built_in and domain != "graph":
        return import_module(f"polytoken.recipes.{domain}").RECIPE
    return found.recipe or Recipe()
