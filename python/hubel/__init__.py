"""Hubel trains and runs convolutional networks."""

from numpy import float32, int64, uint8
from hubel import data, models, nn, optim, pooling
from hubel._core import Augment, Epoch, Evaluation, Prediction, Preprocess, Profile, Tensor, abs, adaptive_avg_pool2d, add, amax, amin, argmax, as_tensor, avg_pool2d, batch_norm, binary_cross_entropy_with_logits, broadcast_to, cat, chunk, clamp, conv2d, cross_entropy, div, dropout, eq, exp, flatten, flip, full, ge, gelu, gt, l1_loss, le, leaky_relu, linear, log, log_softmax, lt, matmul, max, max_pool2d, maximum, mean, min, minimum, mse_loss, mul, ne, neg, ones, ones_like, pad, perceptron, permute, pow, rand, rand_like, randn, randn_like, relu, reshape, sigmoid, silu, softmax, softplus, sqrt, squeeze, stack, std, sub, sum, tanh, tensor, transpose, unsqueeze, var, where, zeros, zeros_like, get_conv_algorithm, get_instruction_set, get_num_threads, get_rng_state, instruction_sets, is_grad_enabled, is_tracing, manual_seed, set_conv_algorithm, set_instruction_set, set_num_threads, set_rng_state
from hubel.autograd import enable_grad, no_grad
from hubel.model import Model, compile, load
from hubel.trainer import Trainer
from hubel._core import version as _version

__version__ = _version()

__all__ = ['Augment', 'Epoch', 'Evaluation', 'Model', 'Prediction', 'Preprocess', 'Profile', 'Tensor', 'Trainer', 'abs', 'adaptive_avg_pool2d', 'add', 'amax', 'amin', 'argmax', 'as_tensor', 'avg_pool2d', 'batch_norm', 'binary_cross_entropy_with_logits', 'broadcast_to', 'cat', 'chunk', 'clamp', 'compile', 'conv2d', 'cross_entropy', 'data', 'div', 'dropout', 'enable_grad', 'eq', 'exp', 'flatten', 'flip', 'float32', 'full', 'ge', 'gelu', 'get_conv_algorithm', 'get_instruction_set', 'get_num_threads', 'get_rng_state', 'gt', 'instruction_sets', 'int64', 'is_grad_enabled', 'is_tracing', 'l1_loss', 'le', 'leaky_relu', 'linear', 'load', 'log', 'log_softmax', 'lt', 'manual_seed', 'matmul', 'max', 'max_pool2d', 'maximum', 'mean', 'min', 'minimum', 'models', 'mse_loss', 'mul', 'ne', 'neg', 'nn', 'no_grad', 'ones', 'ones_like', 'optim', 'pad', 'perceptron', 'permute', 'pooling', 'pow', 'rand', 'rand_like', 'randn', 'randn_like', 'relu', 'reshape', 'set_conv_algorithm', 'set_instruction_set', 'set_num_threads', 'set_rng_state', 'sigmoid', 'silu', 'softmax', 'softplus', 'sqrt', 'squeeze', 'stack', 'std', 'sub', 'sum', 'tanh', 'tensor', 'transpose', 'uint8', 'unsqueeze', 'var', 'where', 'zeros', 'zeros_like']
