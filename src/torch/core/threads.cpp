#include "torch/core/threads.h"

#include <torch/csrc/Exceptions.h>
#include <unistd.h>

#include <atomic>
#include <exception>

extern "C" {
#include "runtime/client/wait.h"
}

namespace systolic {
namespace {

enum class Role : uint8_t { Unknown, Main, Other };

thread_local Role role;
thread_local std::exception_ptr interrupt;
std::atomic<bool> others_admitted, others_dismissed;

struct SystemExit final : torch::PyTorchError {
  PyObject *python_type() override { return PyExc_SystemExit; }
};

bool is_main() {
  if (role == Role::Unknown) role = gettid() == getpid() ? Role::Main : Role::Other;
  return role == Role::Main;
}

// Python runs signal handlers only in its main thread.
bool is_interrupted() {
  if (is_main()) {
    const py::gil_scoped_acquire gil;
    PyEval_RestoreThread(
        PyEval_SaveThread()); // a turn for other threads, since some of PyTorch's calls wait with the GIL
    if (PyErr_CheckSignals() != 0) interrupt = std::make_exception_ptr(py::error_already_set());
  } else if (others_dismissed) {
    interrupt = std::make_exception_ptr(SystemExit());
  }
  return interrupt != nullptr;
}

// Once the interpreter has gone, Python unwinds each thread that asks for the GIL. PyTorch asks for it in destructors,
// where unwinding calls std::terminate. Such a thread sleeps until the process ends, as it would from Python 3.14 on.
void park_stragglers() {
  static const std::terminate_handler outer = std::set_terminate([] {
    while (!is_main() && !Py_IsInitialized()) pause();
    outer();
  });
}

} // namespace

void register_interrupts() { sy_set_interrupt_check(is_interrupted); }

void raise_interrupt() { std::rethrow_exception(std::exchange(interrupt, nullptr)); }

void admit_thread() {
  if (is_main()) return;
  if (!others_admitted) others_admitted = true;
  if (others_dismissed) throw SystemExit();
}

bool dismiss_threads() {
  others_dismissed = true;
  if (others_admitted) park_stragglers();
  return others_admitted;
}

} // namespace systolic
