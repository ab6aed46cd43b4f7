#include "host/exec/epilogue.h"

#include "host/exec/index.h"

enum { LINES_AHEAD = 4, CACHE_LINE = 64 };

typedef struct fused_call {
  const sy_fused_product *fused;
  char *const *operands;
} fused_call;

static void run_line(const fused_call *call, sy_frame *frame, const int64_t *position, float *values, int64_t n) {
  const sy_fused_product *f = call->fused;
  for (const sy_epilogue_port *port = f->ports; port < f->ports + f->nports; port++) {
    char **reg = &frame->regs[port->reg];
    if (port->kind == SY_EPILOGUE_UNIFORM) continue;
    if (port->kind == SY_EPILOGUE_PRODUCT && f->narrow) {
      f->narrow(n, *reg, values, NULL, NULL);
    } else if (port->kind == SY_EPILOGUE_PRODUCT) {
      *reg = (char *)values;
    } else {
      char *at = call->operands[port->operand] + sy_position_offset((int)f->rank, position, port->strides);
      if (port->kind == SY_EPILOGUE_LINE) *reg = at;
      if (port->kind == SY_EPILOGUE_REPEATED) port->fill(n, *reg, at, NULL, NULL);
    }
  }
  sy_routine_run(&f->routine, frame, n);
}

static void locate(const sy_fused_product *f, int64_t offset, int64_t *position) {
  position[0] = offset;
  for (int d = 0; d + 1 < f->rank && d + 1 < SY_MOST_EPILOGUE_AXES; d++) {
    position[d + 1] = position[d] / f->sizes[d];
    position[d] %= f->sizes[d];
  }
}

// Prefetches the operands of one line. Lines are too short and too far apart for the hardware prefetcher.
static void fetch_line(const fused_call *call, const sy_accumulators *tile, int64_t line) {
  const sy_fused_product *f = call->fused;
  int64_t position[SY_MOST_EPILOGUE_AXES];
  locate(f, tile->offset + line * tile->out_stride, position);
  int64_t n = sy_min64(tile->length, f->sizes[0] - position[0]);
  for (const sy_epilogue_port *port = f->ports; port < f->ports + f->nports; port++) {
    if (port->kind != SY_EPILOGUE_LINE) continue;
    const char *at = call->operands[port->operand] + sy_position_offset((int)f->rank, position, port->strides);
    for (int64_t i = 0; i < n * port->strides[0]; i += CACHE_LINE) __builtin_prefetch(at + i);
  }
}

static void take_tile(const void *context, const sy_accumulators *tile, int worker) {
  (void)worker;
  const fused_call *call = context;
  const sy_fused_product *f = call->fused;
  int64_t longest = sy_min64(tile->length, f->routine.block);
  sy_frame frame;
  sy_routine_open(&f->routine, &frame);
  for (const sy_epilogue_port *port = f->ports; port < f->ports + f->nports; port++) {
    if (port->kind == SY_EPILOGUE_UNIFORM) frame.regs[port->reg] = call->operands[port->operand];
  }
  sy_routine_prepare(&f->routine, &frame, longest);
  for (int64_t line = 0, fetched = 0; line < tile->lines; line++) {
    while (f->fetches && fetched < sy_min64(tile->lines, line + LINES_AHEAD)) fetch_line(call, tile, fetched++);
    for (int64_t done = 0, n; done < tile->length; done += n) {
      int64_t position[SY_MOST_EPILOGUE_AXES];
      locate(f, tile->offset + line * tile->out_stride + done, position);
      n = sy_min64(sy_min64(longest, tile->length - done), f->sizes[0] - position[0]);
      run_line(call, &frame, position, tile->values + line * tile->stride + done, n);
    }
  }
}

void sy_run_fused_product(const sy_machine *machine, const void *params, char *const *operands) {
  fused_call call = {params, operands};
  call.fused->run_into(machine, call.fused->product, &(sy_epilogue){take_tile, &call}, operands);
}
