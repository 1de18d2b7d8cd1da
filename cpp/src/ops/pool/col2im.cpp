#include "ops/pool/col2im.h"

#include "ops/axes.h"
#include "ops/elementwise/blocks.h"
#include "ops/elementwise/elementwise.h"
#include "ops/movement/copy.h"

namespace qops {
namespace {

// One task computes about this many output elements, which stay in cache while their terms are
// added.
constexpr int64_t kTileElements = 8192;

// `out` is [planes, image...], and `blocks` is [planes, block size, block counts...].
void sum_blocks(const Tensor& out, const Tensor& blocks, const PoolAxis* axes) {
  copy(out, Tensor::scalar(0.0f));
  const BlockKernel add = get_kernels<BinaryKernels>().find_kernel(BinaryOp::add, DType::float32);
  // One element of every block at a time, so that no two terms of a step share a pixel.
  for (int64_t element = 0; element < blocks.dim(1); ++element) {
    Tensor terms = blocks.selected(1, element), pixels = out;
    int64_t remainder = element;
    for (int i = out.rank() - 2; i >= 0; remainder /= axes[i--].kernel) {
      const PoolAxis& axis = axes[i];
      const int64_t origin = axis.get_input_index(0, remainder % axis.kernel);
      const auto count_blocks_below = [&](int64_t limit) {
        return std::min(ceil_div(std::max<int64_t>(limit - origin, 0), axis.stride), axis.output);
      };
      const int64_t first = count_blocks_below(0), count = count_blocks_below(axis.input) - first;
      terms = terms.sliced(1 + i, count ? first : 0, count);
      pixels = pixels.sliced(1 + i, count ? origin + first * axis.stride : 0, count, axis.stride);
    }
    for_each_block(pixels, {&pixels, &terms}, 0.3, add);
  }
}

}  // namespace

Tensor col2im(const Tensor& columns, const Dims& image_shape, const PoolGeometry& geometry) {
  require_dtype(columns, DType::float32, "the input");
  validate_window(geometry);
  const int rank = geometry.kernel.size();
  require(image_shape.size() == rank, "image_shape ", image_shape, " and block_shape ",
          geometry.kernel, " must have equal lengths");
  const int64_t block_size = multiply_extents(geometry.kernel, 0, rank);
  require(columns.rank() == 3 && columns.dim(1) % block_size == 0, "the input must be [N, C * ",
          block_size, ", blocks], not ", columns.shape());
  Dims shape = {columns.dim(0), columns.dim(1) / block_size};
  for (int64_t extent : image_shape) shape.push_back(extent);
  Tensor out = Tensor::empty(DType::float32, shape);
  PoolAxis axes[kMaxPoolAxes];
  Dims blocks_shape = {shape[0], shape[1], block_size};
  for (int i = 0; i < rank; ++i) {
    axes[i] = resolve_axis(out, geometry, i);
    blocks_shape.push_back(axes[i].output);
  }
  const int64_t block_count = multiply_extents(blocks_shape, 3, blocks_shape.size());
  require(columns.dim(2) == block_count, "image_shape ", image_shape, " has ", block_count,
          " blocks, but the input has shape ", columns.shape());
  if (out.size() == 0) return out;
  const int64_t plane_count = shape[0] * shape[1], plane_size = out.size() / plane_count;
  shape.erase(0);
  blocks_shape.erase(0);
  shape[0] = blocks_shape[0] = plane_count;
  const Tensor planes = reshape(out, shape), blocks = reshape(columns, blocks_shape);
  const int64_t tile_planes = ceil_div(kTileElements, plane_size);
  parallel_for(ceil_div(plane_count, tile_planes), choose_thread_count(0.2 * columns.size()),
               [&](int64_t tile, int) {
                 const int64_t first = tile * tile_planes,
                               count = std::min(tile_planes, plane_count - first);
                 sum_blocks(planes.sliced(0, first, count), blocks.sliced(0, first, count), axes);
               });
  return out;
}

}  // namespace qops
