"""Optimisers and learning-rate schedules."""

from hubel.optim import lr_scheduler
from hubel.optim.lr_scheduler import CosineAnnealingLR, MultiStepLR, OneCycleLR, ReduceLROnPlateau, StepLR
from hubel.optim.optimizers import SGD, Adam, AdamW, Muon, Optimizer

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CosineAnnealingLR",
    "MultiStepLR",
    "Muon",
    "OneCycleLR",
    "Optimizer",
    "ReduceLROnPlateau",
    "StepLR",
    "lr_scheduler",
]
