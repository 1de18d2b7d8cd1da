// The algorithms that compute a layer, and the scheduler that runs them. All are bit-identical,
// except float Winograd, which a layer uses either for every call or for none.
//
// The output is a matrix with one row per pixel and one column per channel.
//
//   ConvGeometry    the channels and window of a convolution
//   LayerArguments  the operands of one call
//   TaskPlan        the division of the output into blocks of rows and chunks of columns
//   Algorithm       plans a call, and computes one block's rows on one thread
#pragma once

#include <new>

#include "kernels/image.h"
#include "kernels/window_geometry.h"
#include "ops/gemm/gemm.h"
#include "ops/layer/post_ops.h"

namespace qops {

// A Linear has a 1 x 1 window.
struct ConvGeometry {
  int64_t output_channels, input_channels, group_count;
  // The vertical axis, then the horizontal axis.
  std::array<WindowAxis, 2> axes;

  int64_t tap_count() const { return axes[0].kernel * axes[1].kernel; }
  int64_t depth() const { return input_channels / group_count * tap_count(); }
};

// The output is channels-last, with evenly spaced pixels.
struct LayerArguments {
  // The input of a matrix product, whose output is one image that is one pixel wide.
  MatrixLhs matrix;
  // The input of a convolution. Negative padding crops.
  Image image = {};
  int64_t image_count = 1, image_stride_bytes = 0, pad_top = 0, pad_left = 0;
  int64_t output_height = 0, output_width = 1, output_item_size = 0;
  Epilogue epilogue;
  OutputView output;
  // The post-ops that the epilogue does not compute, and their residual, laid out as the output.
  std::span<const PostOp> post_ops;
  const std::byte* post_op_residual = nullptr;

  int64_t pixel_count() const { return image_count * output_height * output_width; }

  void apply_post_ops(IndexRange pixels, IndexRange channels) const;
};

struct TaskPlan {
  int thread_count = 1;
  // Each algorithm defines the units of `block_height` and `block_width`.
  int64_t block_count = 0, block_height = 0, block_width = 0;
  // Each of the `group_count` groups of `group_width` columns is divided into chunks.
  int64_t group_count = 1, group_width = 0, chunk_width = 0;
  // Per thread.
  int64_t workspace_bytes = 0;
};

class Algorithm {
 public:
  virtual ~Algorithm() = default;

  virtual const char* name() const = 0;
  virtual TaskPlan make_plan(const LayerArguments& arguments) const = 0;
  // Called once per thread, before run_rows. `workspace` is aligned to a cache line.
  virtual void initialize_workspace(const LayerArguments& arguments, const TaskPlan& plan,
                                    std::byte* workspace) const = 0;
  // Computes `columns`, one chunk, of the rows of `block`, post-ops included. Consecutive calls
  // with one `block` reuse its packed input.
  virtual void run_rows(const LayerArguments& arguments, const TaskPlan& plan, int64_t block,
                        IndexRange columns, std::byte* workspace) const = 0;

 protected:
  // An algorithm keeps a trivially destructible State at the start of its workspace.
  template <class State>
  static constexpr int64_t kStateBytes = round_up(sizeof(State), kCacheLineBytes);
  template <class State>
  static State& get_state(std::byte* workspace) {
    static_assert(std::is_trivially_destructible_v<State>);
    return *std::launder(reinterpret_cast<State*>(workspace));
  }
};

// An algorithm that is faster than the GEMM for some image sizes only.
class AlternativeAlgorithm : public Algorithm {
 public:
  virtual bool is_profitable(const LayerArguments& arguments) const = 0;
};

// Plans the call and runs its tasks on the thread pool. Returns algorithm.name().
const char* run_algorithm(const Algorithm& algorithm, const LayerArguments& arguments);

}  // namespace qops
