// Preconditions that callers inside the library guarantee. Arguments from users go through
// require() in base/check.h instead.
#pragma once

#include <cassert>

// Checked unless NDEBUG is defined, which every build in mk/checks.mk leaves undefined.
#ifdef NDEBUG
#define QOPS_ASSERT(condition) static_cast<void>(sizeof(!(condition)))
#else
#define QOPS_ASSERT(condition) assert(condition)
#endif
