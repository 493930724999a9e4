"""The layers as functions, where PyTorch has them. `hubel` itself has the same ones."""

from hubel._core import adaptive_avg_pool2d, avg_pool2d, batch_norm, binary_cross_entropy_with_logits, conv2d, cross_entropy, dropout, gelu, l1_loss, leaky_relu, linear, log_softmax, max_pool2d, mse_loss, pad, relu, sigmoid, silu, softmax, softplus, tanh

__all__ = ['adaptive_avg_pool2d', 'avg_pool2d', 'batch_norm', 'binary_cross_entropy_with_logits', 'conv2d', 'cross_entropy', 'dropout', 'gelu', 'l1_loss', 'leaky_relu', 'linear', 'log_softmax', 'max_pool2d', 'mse_loss', 'pad', 'relu', 'sigmoid', 'silu', 'softmax', 'softplus', 'tanh']
