// Run-time selection among the compiled targets of base/targets.h.
#pragma once

#include <cstdint>

namespace qops {

// An index into QOPS_COMPILED_TARGETS.
enum class Isa : uint8_t {};

// The target from set_isa(), else from QOPS_ISA, else the fastest that this CPU supports.
Isa get_current_isa();
const char* get_isa_name(Isa isa);

}  // namespace qops
