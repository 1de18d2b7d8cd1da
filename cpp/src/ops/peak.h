// The CPU's peak multiply-add rate, which benchmarks compare their timings with.
#pragma once

namespace qops {

// Multiply-adds per second of one thread on the current target, with no memory traffic. It takes
// about 20 ms.
double measure_peak(bool is_integer);

}  // namespace qops
