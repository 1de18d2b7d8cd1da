// Releasing the GIL during a native call.
#pragma once

#include <pybind11/pybind11.h>

#include "base/os.h"

namespace qops::python {

// Like py::gil_scoped_release, but safe in a daemon thread while the interpreter exits.
class ReleasedGil {
 public:
  ReleasedGil() : thread_state_(PyEval_SaveThread()) {}
  ~ReleasedGil() { acquire_gil(thread_state_); }
  ReleasedGil(const ReleasedGil&) = delete;

  // Holds the GIL during its own lifetime.
  class Reacquired {
   public:
    explicit Reacquired(const ReleasedGil& released) { acquire_gil(released.thread_state_); }
    ~Reacquired() { PyEval_SaveThread(); }
    Reacquired(const Reacquired&) = delete;
  };

 private:
  // A finalizing interpreter terminates a thread that requests the GIL by unwinding its stack, and
  // unwinding out of a destructor aborts the process. Such a thread blocks here instead.
  [[gnu::noinline]] static void acquire_gil(PyThreadState* thread_state) {
    struct BlockOnUnwind {
      bool has_returned = false;
      ~BlockOnUnwind() {
        if (!has_returned) os::sleep_forever();
      }
    } guard;
    PyEval_RestoreThread(thread_state);
    guard.has_returned = true;
  }

  PyThreadState* thread_state_;
};

}  // namespace qops::python
