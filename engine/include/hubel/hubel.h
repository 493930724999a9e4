#pragma once

// All of Hubel. The headers compile as C++17.

#include "hubel/layers.h"
#include "hubel/model.h"
#include "hubel/ops.h"
#include "hubel/perceptron.h"
#include "hubel/runtime.h"
#include "hubel/trainer.h"
