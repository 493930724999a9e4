"""Optimisers and learning-rate schedules."""

from hubel.optim import lr_scheduler
from hubel.optim.lr_scheduler import CosineAnnealingLR, MultiStepLR, OneCycleLR, ReduceLROnPlateau, StepLR
from hubel.optim.optimizers import Adam, AdamW, Optimizer, SGD

__all__ = ['Adam', 'AdamW', 'CosineAnnealingLR', 'MultiStepLR', 'OneCycleLR', 'Optimizer', 'ReduceLROnPlateau', 'SGD', 'StepLR', 'lr_scheduler']
