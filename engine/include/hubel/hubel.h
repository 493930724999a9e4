#pragma once

// All of Hubel. The headers compile as C++17.

#include "hubel/c_layer.h"
#include "hubel/layers.h"
#include "hubel/model.h"
#include "hubel/ops.h"
#include "hubel/perceptron.h"
#include "hubel/pooling.h"
#include "hubel/runtime.h"
#include "hubel/trainer.h"
