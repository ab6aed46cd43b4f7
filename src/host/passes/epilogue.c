// Fuses a pointwise loop into the matmul, convolution or group norm whose output only that loop reads. Activations,
// gates and residual sums are the usual cases.
//
// The product takes the loop's place in the order of steps, and runs the loop's routine on each finished line of
// accumulators. Those are still rounded to the type of the output that is not written any more, so fusing changes no
// bit of the result.
//
// The loop stays a step of its own if another step reads the product, or the loop reads only a part of it; if the
// output's contiguous lines are shorter than 16 elements, or another operand is neither contiguous nor constant along
// them; if the loop has more than 15 inputs, an iota among them, or more than four axes that do not merge; or if fusing
// could keep a donated argument from being updated in place.
#include "host/exec/nest.h"
#include "host/passes/passes.h"

enum { MOST_PORTS = 16 };

// Whether the address holds what it did at step `since`, and is apart from `to`, even if a donation joins the two.
static bool is_intact(const sy_address *at, int since, const sy_allocation *to) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) {
    if (!is_intact(&shift->index, since, to)) return false;
  }
  const sy_allocation *allocation = at->allocation;
  if (!allocation) return true;
  return allocation != to && allocation->last_write < since &&
         (!allocation->alias || (allocation->alias != to && allocation->alias->last_write < since));
}

// Whether the loop's port reads a product that nothing else reads, and whose step could be delayed until the loop.
static bool can_fuse(const sy_draft_step *loop, int port) {
  const sy_allocation *out = loop->operands[port].allocation, *to = loop->operands[0].allocation;
  const sy_draft_step *product = out && out->temporary ? out->writer : NULL;
  if (!product || !product->hook || product->operands[SY_PRODUCT_OUT].allocation != out) return false;
  int readers = 0;
  for (int i = 1; i < loop->noperands; i++) {
    const sy_address *at = &loop->operands[i];
    if (loop->loop->ports[i].kind == SY_PORT_IOTA || at->allocation == to || at->allocation == to->alias) return false;
    if (at->allocation != out) continue;
    if (at->offset || at->shifts || !sy_layout_equal(&loop->layouts[i], &loop->layouts[port]) ||
        loop->loop->ports[i].width != sy_dtype_bytes(product->hook->dtype)) {
      return false;
    }
    readers++;
  }
  for (int i = SY_PRODUCT_LEFT; i < product->noperands; i++) {
    if (!is_intact(&product->operands[i], out->last_write, to)) return false;
  }
  return out->mentions == 1 + readers;
}

// Gives each port its strides along the axes of the product's output. Returns false unless the loop reads each element
// of that output once.
static bool follow_output(const sy_draft_step *loop, int port, sy_fused_product *f, sy_epilogue_port *fused_ports) {
  const sy_nest_port *ports = loop->loop->ports;
  int64_t count = sy_product(loop->layouts[0].n, loop->layouts[0].sizes), sizes[SY_MAX_RANK] = {count};
  int64_t strides[MOST_PORTS][SY_MAX_RANK] = {0};
  int rank = 1;
  for (int i = 0; i < loop->noperands; i++) {
    if (ports[i].kind != SY_PORT_UNIFORM && !sy_layout_refine(&loop->layouts[i], &rank, sizes)) return false;
  }
  for (int i = 0; i < loop->noperands; i++) {
    if (ports[i].kind != SY_PORT_UNIFORM) sy_layout_fit(&loop->layouts[i], (sy_ints){rank, sizes}, strides[i]);
  }
  for (int64_t inner = 1; inner < count;) {
    int d = 0;
    while (d < rank && strides[port][d] != inner) d++;
    if (d == rank) return false;
    inner *= sizes[d];
    int64_t last = f->rank - 1;
    bool merges = last >= 0;
    for (int i = 0; i < loop->noperands && merges; i++) {
      merges = fused_ports[i].strides[last] * f->sizes[last] == strides[i][d] * ports[i].width;
    }
    if (merges) {
      f->sizes[last] *= sizes[d];
      continue;
    }
    if (f->rank == SY_MOST_EPILOGUE_AXES) return false;
    for (int i = 0; i < loop->noperands; i++) fused_ports[i].strides[f->rank] = strides[i][d] * ports[i].width;
    f->sizes[f->rank++] = sizes[d];
  }
  return count * ports[port].width == loop->operands[port].allocation->bytes &&
         f->sizes[0] >= SY_SHORTEST_EPILOGUE_LINE;
}

// Lists the loop's operands after the product's, and returns how many there are in all. Returns 0 if a port is neither
// contiguous nor constant along a line.
static int connect(sy_compiler *c, const sy_draft_step *loop, const sy_allocation *out, sy_epilogue_port *fused_ports,
                   sy_address *operands) {
  int count = out->writer->noperands;
  for (int i = 0; i < loop->noperands; i++) {
    const sy_nest_port *port = &loop->loop->ports[i];
    sy_epilogue_port *f = &fused_ports[i];
    f->reg = port->reg;
    if (loop->operands[i].allocation == out) {
      f->kind = SY_EPILOGUE_PRODUCT;
      continue;
    }
    if (f->strides[0] && f->strides[0] != port->width) return 0;
    f->kind = port->kind == SY_PORT_UNIFORM ? SY_EPILOGUE_UNIFORM
              : f->strides[0]               ? SY_EPILOGUE_LINE
                                            : SY_EPILOGUE_REPEATED;
    if (f->kind == SY_EPILOGUE_REPEATED) f->fill = sy_vector_fill(c->machine->kernels, port->width);
    f->operand = i == 0 ? SY_PRODUCT_OUT : count++;
    operands[f->operand] = loop->operands[i];
  }
  return count;
}

// Turns the loop into the product with an epilogue, and leaves the product's own step with nothing to run.
static bool fuse(sy_compiler *c, sy_draft_step *loop, int port) {
  const sy_allocation *out = loop->operands[port].allocation;
  sy_draft_step *product = out->writer;
  sy_fused_product *f = SY_NEW(c, sy_fused_product, 1);
  sy_epilogue_port *fused_ports = SY_NEW(c, sy_epilogue_port, loop->noperands);
  sy_address *operands = SY_NEW(c, sy_address, product->noperands + loop->noperands);
  memcpy(operands, product->operands, (size_t)product->noperands * sizeof *operands);
  int noperands = follow_output(loop, port, f, fused_ports) ? connect(c, loop, out, fused_ports, operands) : 0;
  if (!noperands) return false;
  f->run_into = product->hook->run_into;
  f->product = sy_keep(c, product->params, product->params_bytes);
  if (product->hook->dtype != SY_F32) f->narrow = sy_vector_convert(c->machine->kernels, SY_F32, product->hook->dtype);
  f->routine = loop->loop->routine;
  f->nports = loop->noperands;
  f->fetches = !product->alone;
  f->ports = sy_keep(c, fused_ports, (size_t)f->nports * sizeof *fused_ports);
  *loop = (sy_draft_step){sy_run_fused_product,
                          f,
                          sizeof *f,
                          noperands,
                          SY_PRODUCT_LEFT,
                          operands,
                          .alone = product->alone,
                          .product = product->product,
                          .name = sy_step_name(c, "%s + pointwise", product->name),
                          .next = loop->next};
  product->run = NULL;
  return true;
}

// Fuses the loop into a product that it reads. If there are several, as in a gated feed-forward layer, it takes the
// latest that allows it.
static void fuse_latest(sy_compiler *c, sy_draft_step *loop) {
  for (int before = INT32_MAX; before > 0;) {
    int chosen = 0, latest = 0;
    for (int i = 1; i < loop->noperands; i++) {
      int written = can_fuse(loop, i) ? loop->operands[i].allocation->last_write : 0;
      if (written <= latest || written >= before) continue;
      chosen = i;
      latest = written;
    }
    before = chosen && !fuse(c, loop, chosen) ? latest : 0;
  }
}

static void count_mentions(const sy_address *at) {
  for (const sy_dynamic_offset *shift = at->shifts; shift; shift = shift->next) count_mentions(&shift->index);
  if (at->allocation) at->allocation->mentions++;
}

void sy_fuse_epilogues(sy_compiler *c) {
  for (const sy_draft_step *step = c->steps; step; step = step->next) {
    for (int i = 0; i < step->noperands; i++) count_mentions(&step->operands[i]);
  }
  int number = 1;
  for (sy_draft_step *step = c->steps; step; step = step->next, number++) {
    if (step->loop && step->noperands <= MOST_PORTS) fuse_latest(c, step);
    for (int i = 0; i < step->nwritten; i++) {
      sy_allocation *allocation = step->operands[i].allocation;
      if (!allocation) continue;
      allocation->last_write = number;
      allocation->writer = step;
    }
  }
  for (sy_draft_step **link = &c->steps; *link;) {
    if ((*link)->run || (*link)->next_plan) {
      link = &(*link)->next;
    } else {
      *link = (*link)->next;
    }
  }
}
