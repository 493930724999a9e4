"""Comparing variants of a network fairly, and the papers' experiments."""

from hubel.experiments.comparison import compare, paired_networks
from hubel.experiments.recipe import Recipe
from hubel.experiments.results import Comparison, Row, Run

__all__ = ["Comparison", "Recipe", "Row", "Run", "compare", "paired_networks"]
