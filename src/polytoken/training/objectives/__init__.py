"""What a model is trained to do: a loss for the loop, and scores for people."""

from polytoken.training.objectives.contrastive import Contrastive
from polytoken.training.objectives.masked import Masked
from polytoken.training.objectives.next_token import NextToken
from polytoken.training.objectives.objective import Objective, Scores
from polytoken.training.objectives.seq2seq import Seq2Seq
from polytoken.training.objectives.supervised import Supervised

__all__ = ["Contrastive", "Masked", "NextToken", "Objective", "Scores", "Seq2Seq", "Supervised"]
