// A target describes what differs between the plugins that run our programs, so that one plugin's workaround costs the
// others nothing. The other parts of the seam are:
//
// - options.h: the compile options of each kind of target;
// - rewrite.h: the passes that work around its compiler;
// - routine.h: the programs that its compiler can be trusted with;
// - runtime/kernels: its own kernels, which replace parts of what the lowerings have built.
#pragma once

#include "base/chip.h"

typedef enum sy_target_kind {
  SY_TARGET_HOST,
  SY_TARGET_XLA_CPU,
  SY_TARGET_TPU,
  SY_TARGET_CUDA,
  SY_TARGET_OTHER, // any other plugin, which is taken to be built on XLA
} sy_target_kind;

// Where fused eager mode ends a run of deferred ops and launches it as one program.
typedef struct sy_run_limits {
  // A run ends before its second attention, so that it spans one block of a transformer and equal blocks share a
  // program. Otherwise it ends before its second matrix product, convolution or attention.
  bool whole_blocks;
  int long_run;        // from this many ops on, a run ends when its first op comes again
  int longest_run;     // in ops
  int64_t input_bytes; // of the inputs that a run may keep alive; whole blocks count only those that nothing else does
} sy_run_limits;

typedef struct sy_target {
  sy_target_kind kind;
  const sy_chip *tpu;     // the chip of a TPU, or NULL if it is not one that we know
  int compute_capability; // of a GPU: 90 for an H100, or 0 if the plugin does not say
  bool dump_only;         // SYSTOLIC_DUMP_FOR names it, so its programs are written out and never run

  int64_t queue_bytes; // how much work may be in flight before the caller waits
  int64_t cache_bytes; // the bound on each cache of programs in memory
  sy_run_limits runs;
  int compile_threads;     // the most programs that are compiled side by side; with 0 the caller compiles each itself
  bool emulates_64_bits;   // and refuses some ops on such types
  bool groups_long_joins;  // a long `cat` or `stack` runs in groups, since each length would be a slow compile
  bool widens_collectives; // the plugin itself combines f16 and bf16 in f32, and rounds once
  bool collectives_span_slice; // a subgroup's collective is compiled for all devices, with every group listed
  bool overcommits;            // its memory is the host's, and it allocates without asking whether there is any
  bool fails_after_donating;   // a launch that lacks scratch memory fails late, and still consumes donated buffers
} sy_target;

// The target of a device, from what its plugin reports. `compute_capability` is text such as "9.0", or NULL.
sy_target sy_target_of(const char *platform, const char *device_kind, const char *compute_capability);

// The target for the name of a chip, such as "v6e" or "h100", in any case. It is marked `dump_only`.
sy_error *sy_target_find(const char *name, sy_target *out);
