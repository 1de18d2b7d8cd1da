// Which instruction set and how many threads the operators use. Neither changes any result.
#pragma once

#include <string>
#include <vector>

namespace qops {

// The targets that this CPU and operating system can run, slowest first.
std::vector<std::string> available_isas();

// The default is the environment variable QOPS_ISA, or else the fastest target. A layer keeps the
// target that it was built under.
std::string get_isa();
void set_isa(const std::string& name);

// The default is the environment variable QOPS_NUM_THREADS, or else the number of cores that the
// affinity mask and the cgroup quota allow.
int get_num_threads();
void set_num_threads(int count);

}  // namespace qops
