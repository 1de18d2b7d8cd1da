#include "kernels/gemm/microkernel.h"
#include "kernels/gemm/packing.h"

#ifdef QOPS_HAS_BYTE_PAIRS
#include "kernels/gemm/acc16_lhs.h"
#include "kernels/gemm/acc16_microkernel.h"
#endif

QOPS_TARGET_BEGIN
namespace {

template <class Dot, class... Analysis>
constexpr GemmKernels make_kernels(Analysis... analysis) {
  return {Dot::kLayout,     multiply<Dot>,           pack_panel<Dot>, compute_column_sums<Dot>,
          convert_lhs<Dot>, run_peak_benchmark<Dot>, analysis...};
}

#ifdef QOPS_HAS_BYTE_PAIRS
constexpr GemmKernels kAcc16Kernels =
    make_kernels<Acc16Dot>(kMinSpanLength, compute_panel_bounds, merge_panel_bounds,
                           extend_k_group_bounds, get_acc16_workspace_bytes, prepare_acc16_lhs);
constexpr const GemmKernels* kAcc16 = &kAcc16Kernels;
#else
constexpr const GemmKernels* kAcc16 = nullptr;
#endif

}  // namespace

const IntegerGemm kIntegerGemm = {make_kernels<IntegerDot>(), kAcc16};

QOPS_TARGET_END
