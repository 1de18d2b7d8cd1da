#include "ops/peak.h"

#include <algorithm>

#include "base/os.h"
#include "kernels/gemm/gemm.h"

namespace qops {

double measure_peak(bool is_integer) {
  const IntegerGemm& integer_kernels = get_kernels<IntegerGemm>();
  const auto run_peak_benchmark = !is_integer ? get_kernels<FloatGemm>().run_peak_benchmark
                                  : integer_kernels.acc16
                                      ? integer_kernels.acc16->run_peak_benchmark
                                      : integer_kernels.run_peak_benchmark;
  const double deadline = os::get_monotonic_seconds() + 0.02;
  double best_rate = 0;
  for (double start = os::get_monotonic_seconds(), end; best_rate == 0 || start < deadline;
       start = end) {
    const auto multiply_adds = static_cast<double>(run_peak_benchmark(100'000));
    end = os::get_monotonic_seconds();
    best_rate = std::max(best_rate, multiply_adds / (end - start));
  }
  return best_rate;
}

}  // namespace qops
