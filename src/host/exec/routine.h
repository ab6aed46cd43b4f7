// A routine is a fused expression as straight-line code over one block of elements. Each instruction calls a
// precompiled vector primitive, and the intermediate values lie in a frame that fits in the L1 cache.
#pragma once

#include "host/exec/plan.h"

enum { SY_FRAME_BYTES = 40 * 1024, SY_MAX_REGISTERS = 1536, SY_MAX_BLOCK = 1024 };

// The operands of an instruction are registers, which are entries in a table of pointers. A register points into the
// frame, unless the routine's user points it at an array.
typedef struct sy_instruction {
  sy_vector_fn fn;
  uint16_t out, a, b, c;
} sy_instruction;

typedef struct sy_routine {
  int64_t block; // the most elements that it takes at once
  int nregs;     // the first are the inputs, in their order
  const int32_t *places;
  int nscalars, nfills, nvectors; // the parts of the code: uniform values, their splats, and the rest
  const sy_instruction *code;
  const int *results; // a register for each root, which no other root shares unless it is the only one
  int cost;           // in passes of a simple primitive
} sy_routine;

typedef struct sy_frame {
  _Alignas(64) char bytes[SY_FRAME_BYTES];
  char *regs[SY_MAX_REGISTERS];
} sy_frame;

static inline void sy_routine_open(const sy_routine *routine, sy_frame *frame) {
  for (int i = 0; i < routine->nregs; i++) frame->regs[i] = frame->bytes + routine->places[i];
}

static inline void sy_run_code(const sy_instruction *code, int count, int64_t n, char *const *regs) {
  for (const sy_instruction *i = code; i < code + count; i++) {
    i->fn(n, regs[i->out], regs[i->a], regs[i->b], regs[i->c]);
  }
}

// Once the uniform inputs are in place, prepares for blocks of up to n elements.
static inline void sy_routine_prepare(const sy_routine *routine, sy_frame *frame, int64_t n) {
  sy_run_code(routine->code, routine->nscalars, 1, frame->regs);
  sy_run_code(routine->code + routine->nscalars, routine->nfills, n, frame->regs);
}

static inline void sy_routine_run(const sy_routine *routine, sy_frame *frame, int64_t n) {
  sy_run_code(routine->code + routine->nscalars + routine->nfills, routine->nvectors, n, frame->regs);
}

// Opens and prepares a routine from sy_routine_of_region.
void sy_routine_open_region(const sy_routine *routine, const char *const *constants, sy_frame *frame, int64_t n);

// A region that is no expression is a plan, the callee, which runs in the routine's frame. The frame holds the results
// twice, since they may be the inputs too, and then the plan's slab.
enum {
  SY_CALLEE_RESULTS_BYTES = SY_MAX_RESULTS * SY_LARGEST_ELEMENT,
  SY_CALLEE_SLAB_START = 2 * SY_CALLEE_RESULTS_BYTES
};

typedef struct sy_callee {
  const sy_plan *plan;
  sy_machine alone;
} sy_callee;

// The instruction that runs an sy_callee, `a`, for one element. `out` is the frame, whose first registers are the
// arguments and then the results.
void sy_call_plan(int64_t n, void *out, const void *a, const void *b, const void *c);

// Applies a routine to one element at a time. The step's operands are the results and then the arguments, all dense.
typedef struct sy_mapping {
  sy_routine routine;
  const char *const *constants;
  const int *widths;
  int64_t count;
  int nparams, nresults;
} sy_mapping;

void sy_run_mapping(const sy_machine *machine, const void *params, char *const *operands);
