// When an op's work is launched: the process's eager mode, and what a compiled graph sets for its own thread.
#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <optional>
#include <utility>

#include "torch/core/session.h"

namespace systolic {

enum class EagerMode : uint8_t { DeferNever, DeferNeverAndLaunchBlocking, DeferAndFuse };

inline std::atomic<EagerMode> eager_mode{EagerMode::DeferNever};

struct GraphScope {
  sy_capture *capture = nullptr; // if set, this thread's ops are recorded in it and do not run
  bool deferring = false;        // the ops run, but as one program where they can
};

inline thread_local GraphScope graph_scope;

// The scope holds until the result is destroyed.
inline auto enter(GraphScope scope) {
  return c10::make_scope_exit([outer = std::exchange(graph_scope, scope)] { graph_scope = outer; });
}

inline sy_timing current_timing() {
  if (graph_scope.deferring) return SY_DEFER_ALL;
  return eager_mode == EagerMode::DeferAndFuse ? SY_DEFER : SY_AT_ONCE;
}

// Waits for the device if the eager mode asks for that. Every launch is followed by this call.
inline void block_if_asked() {
  if (eager_mode == EagerMode::DeferNeverAndLaunchBlocking && !graph_scope.capture && !graph_scope.deferring)
    synchronize();
}

inline thread_local std::optional<sy_precision> chosen_precision; // by torch.tpu.precision, for all types

sy_precisions current_precisions();

inline thread_local const sy_user_options *chosen_options; // by torch.tpu.compiler.custom_compiler_options

} // namespace systolic
