// Everything that qops offers to C++.
#pragma once

#include "qops/block_quantization.h"
#include "qops/cpu.h"
#include "qops/elementwise.h"
#include "qops/layers.h"
#include "qops/pooling.h"
#include "qops/quantization.h"
#include "qops/tensor.h"
