// Pooling of [N, C, ...] arrays with one, two or three spatial axes.
//
//   PoolGeometry  the window and padding along each spatial axis
#pragma once

#include "kernels/pool/window_pool.h"
#include "kernels/window_geometry.h"

namespace qops {

constexpr int kMaxPoolAxes = 3;

// Each list has an entry per spatial axis, and `pads` all beginnings and then all ends. An empty
// list defaults to ones, or to zeros for `pads`.
struct PoolGeometry {
  Dims kernel, strides, dilations, pads;
  AutoPad auto_pad = AutoPad::none;
  bool ceil_mode = false;
};

PoolFormat make_max_format(const Tensor& x);
PoolFormat make_average_format(const Tensor& x, Clamp clamp = {});
PoolFormat make_average_format(const QTensor& x, const QParams& out_params, Clamp clamp = {});

// Checks the length and range of each list.
void validate_window(const PoolGeometry& geometry);
// Also checks that the padding is smaller than the kernel, as pooling requires.
void validate_geometry(const PoolGeometry& geometry);

// Returns spatial axis `index` of a valid `geometry`, with its extents and padding for `x`.
PoolAxis resolve_axis(const Tensor& x, const PoolGeometry& geometry, int index);

Tensor window_pool(const Tensor& x, const PoolFormat& format, const PoolGeometry& geometry,
                   bool count_include_pad = false);

// `pooled` is the max pool of `x`. Returns the int64 index in flattened `x` of each window's first
// maximum, or -1 for a window of only padding. `is_column_major` reverses the spatial axes.
Tensor find_max_pool_indices(const Tensor& x, const Tensor& pooled, const PoolGeometry& geometry,
                             bool is_column_major);

// Pools every axis after the first two to an extent of 1.
Tensor global_pool(const Tensor& x, const PoolFormat& format);

}  // namespace qops
