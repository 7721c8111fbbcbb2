"""Robots and their episodes: a token for each link, object, observation and action at each moment."""

from polytoken.tokenizers.robot.episode import Episode
from polytoken.tokenizers.robot.reading import read_episodes
from polytoken.tokenizers.robot.tokenizer import robot
from polytoken.tokenizers.robot.windows import next_actions

__all__ = ["Episode", "next_actions", "read_episodes", "robot"]
