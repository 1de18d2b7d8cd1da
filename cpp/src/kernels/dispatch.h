// Run-time dispatch to a target's kernels.
//
// A kernel family is a struct of function pointers, declared in kernels/NAME.h and defined by
// kernels/NAME.cpp as `const Family kFamily = {...}` inside the target region. Operators call
// through get_kernels<Family>(). Kernels never allocate, start threads or access memory outside
// the buffers that their arguments describe.
//
// Each subdirectory holds one algorithm's families and argument types. These types are shared:
//
//   Image           the channels-last input of a convolution (image.h)
//   WindowAxis      the kernel size, stride and dilation along one axis (window_geometry.h)
//   ScaleParams     the scales and bias of an output stage (requantize.h)
//   BytePacker      rounds and saturates vectors to 8 bits (output_stage.h)
//   PairedLanes     the shuffle pattern of transposes and horizontal reductions (paired_lanes.h)
#pragma once

#include "base/isa.h"
#include "base/targets.h"

namespace qops {

template <class Family>
const Family& get_kernels(Isa isa = get_current_isa());

}  // namespace qops

// Declares a family that is compiled for base targets only: a VNNI target shares its base's copy.
#define QOPS_KERNEL_FAMILY(Family) \
  QOPS_DEFINE_DISPATCH(Family, QOPS_DECLARE_BASE_FAMILY, QOPS_LIST_BASE_FAMILY)
// Declares a family that a file named integer_*.cpp defines, which is compiled for every target.
#define QOPS_DOT_KERNEL_FAMILY(Family) \
  QOPS_DEFINE_DISPATCH(Family, QOPS_DECLARE_FAMILY, QOPS_LIST_FAMILY)

#define QOPS_DECLARE_FAMILY(target, Family) \
  namespace target {                        \
  extern const Family k##Family;            \
  }
#define QOPS_DECLARE_BASE_FAMILY(target, Family) \
  QOPS_DECLARE_FAMILY(QOPS_GET_COLUMN(target, BASE), Family)
#define QOPS_LIST_FAMILY(target, Family) &target::k##Family,
#define QOPS_LIST_BASE_FAMILY(target, Family) &QOPS_GET_COLUMN(target, BASE)::k##Family,

#ifdef QOPS_TARGET
// A kernel file needs only the declaration that gives its definition external linkage.
#define QOPS_DEFINE_DISPATCH(Family, declare, list) QOPS_DECLARE_FAMILY(QOPS_TARGET, Family)
#else
#define QOPS_DEFINE_DISPATCH(Family, declare, list)                                 \
  QOPS_FOR_EACH_TARGET(declare, Family)                                             \
  template <>                                                                       \
  inline const Family& get_kernels<Family>(Isa isa) {                               \
    static constexpr const Family* kByIsa[] = {QOPS_FOR_EACH_TARGET(list, Family)}; \
    return *kByIsa[static_cast<int>(isa)];                                          \
  }
#endif
