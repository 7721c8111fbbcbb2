"""Fine-tuning a public model on the domain that it knows."""

from polytoken.recipes.recipe import Recipe
from polytoken.training.schedule import Schedule

RATE, WIDTH = 1e-4, 384  # for its own weights; a wider model takes less

RECIPE = Recipe(
    label_smoothing=0.1,
    schedule=Schedule(token_budget=600_000, most_epochs=10, batch_tokens=4096, learning_rate=2e-3, weight_decay=0.01),
)
