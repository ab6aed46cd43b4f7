// Folding a pointwise loop into the matmul or convolution whose output only it reads: activations, gates, residuals.
//
// The product takes the loop's place in the order, and runs the loop's routine on each line of finished sums. The sums
// are still rounded to the type of the output that is no longer written, so folding changes no bit of the result.
#include "host/compiler/epilogue.h"

#include "host/compiler/lower.h"
#include "host/compiler/nest.h"

// Shorter lines do not pay for the calls of a routine.
enum { SHORTEST_LINE = 16, MOST_AXES = 4, MOST_FEEDS = 16, LINES_AHEAD = 4, CACHE_LINE = 64 };

typedef enum feed_kind { FEED_UNIFORM, FEED_SUMS, FEED_LINE, FEED_REPEATED } feed_kind;

// How a port of the loop meets a line of sums.
typedef struct feed {
  feed_kind kind;
  int cell, operand;
  sy_vector_fn fill;          // REPEATED: the line has one value
  int64_t strides[MOST_AXES]; // in bytes
} feed;

typedef struct folded {
  sy_into_fn run_into;
  const void *product;
  sy_vector_fn narrow; // NULL if the output is f32
  sy_routine routine;
  int64_t rank, sizes[MOST_AXES]; // the output's axes as they lie in memory, from the innermost out
  int nfeeds;
  bool fetches;
  const feed *feeds; // the store, then the routine's inputs
} folded;

typedef struct folded_call {
  const folded *folded;
  char *const *operands;
} folded_call;

static void run_line(const folded_call *call, sy_frame *frame, const int64_t *position, float *sums, int64_t n) {
  const folded *f = call->folded;
  for (const feed *port = f->feeds; port < f->feeds + f->nfeeds; port++) {
    char **cell = &frame->cells[port->cell];
    if (port->kind == FEED_UNIFORM) continue;
    if (port->kind == FEED_SUMS && f->narrow) {
      f->narrow(n, *cell, sums, NULL, NULL);
    } else if (port->kind == FEED_SUMS) {
      *cell = (char *)sums;
    } else {
      char *at = call->operands[port->operand] + sy_position_offset((int)f->rank, position, port->strides);
      if (port->kind == FEED_LINE) *cell = at;
      if (port->kind == FEED_REPEATED) port->fill(n, *cell, at, NULL, NULL);
    }
  }
  sy_routine_run(&f->routine, frame, n);
}

static void locate(const folded *f, int64_t offset, int64_t *position) {
  position[0] = offset;
  for (int d = 0; d + 1 < f->rank && d + 1 < MOST_AXES; d++) {
    position[d + 1] = position[d] / f->sizes[d];
    position[d] %= f->sizes[d];
  }
}

// Lines are too short and too far apart for the processor to see the next one coming.
static void fetch_line(const folded_call *call, const sy_accumulators *sums, int64_t line) {
  const folded *f = call->folded;
  int64_t position[MOST_AXES];
  locate(f, sums->offset + line * sums->out_stride, position);
  int64_t n = sy_min64(sums->length, f->sizes[0] - position[0]);
  for (const feed *port = f->feeds; port < f->feeds + f->nfeeds; port++) {
    if (port->kind != FEED_LINE) continue;
    const char *at = call->operands[port->operand] + sy_position_offset((int)f->rank, position, port->strides);
    for (int64_t i = 0; i < n * port->strides[0]; i += CACHE_LINE) __builtin_prefetch(at + i);
  }
}

static void take_sums(const void *context, const sy_accumulators *sums, int worker) {
  (void)worker;
  const folded_call *call = context;
  const folded *f = call->folded;
  int64_t longest = sy_min64(sums->length, f->routine.block);
  sy_frame frame;
  sy_routine_open(&f->routine, &frame);
  for (const feed *port = f->feeds; port < f->feeds + f->nfeeds; port++) {
    if (port->kind == FEED_UNIFORM) frame.cells[port->cell] = call->operands[port->operand];
  }
  sy_routine_prepare(&f->routine, &frame, longest);
  for (int64_t line = 0, fetched = 0; line < sums->lines; line++) {
    while (f->fetches && fetched < sy_min64(sums->lines, line + LINES_AHEAD)) fetch_line(call, sums, fetched++);
    for (int64_t done = 0, n; done < sums->length; done += n) {
      int64_t position[MOST_AXES];
      locate(f, sums->offset + line * sums->out_stride + done, position);
      n = sy_min64(sy_min64(longest, sums->length - done), f->sizes[0] - position[0]);
      run_line(call, &frame, position, sums->values + line * sums->stride + done, n);
    }
  }
}

static void run_folded(const sy_machine *machine, const void *params, char *const *operands) {
  folded_call call = {params, operands};
  call.folded->run_into(machine, call.folded->product, &(sy_epilogue){take_sums, &call}, operands);
}

void sy_offer_sums(sy_compiler *c, sy_step *step, sy_product_sums sums) {
  if (sums.line >= SHORTEST_LINE) step->sums = memcpy(SY_NEW(c, sy_product_sums, 1), &sums, sizeof sums);
}

// Whether the address holds what it did at step `since`, and is apart from `to`, even if a donation joins the two.
static bool is_intact(const sy_address *at, int since, const sy_region *to) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) {
    if (!is_intact(&shift->index, since, to)) return false;
  }
  const sy_region *region = at->region;
  if (!region) return true;
  return region != to && region->last_write < since &&
         (!region->twin || (region->twin != to && region->twin->last_write < since));
}

// Whether the loop's port reads a product that could wait for the loop, and that nothing else reads.
static bool can_fold(const sy_step *loop, int port) {
  const sy_region *out = loop->operands[port].region, *to = loop->operands[0].region;
  const sy_step *product = out && out->temporary ? out->writer : NULL;
  if (!product || !product->sums || product->operands[SY_PRODUCT_OUT].region != out) return false;
  int readers = 0;
  for (int i = 1; i < loop->noperands; i++) {
    const sy_address *at = &loop->operands[i];
    if (loop->loop->ports[i].kind == SY_PORT_IOTA || at->region == to || at->region == to->twin) return false;
    if (at->region != out) continue;
    if (at->offset || at->shifts || !sy_layout_equal(&loop->layouts[i], &loop->layouts[port]) ||
        loop->loop->ports[i].width != sy_dtype_bytes(product->sums->dtype)) {
      return false;
    }
    readers++;
  }
  for (int i = SY_PRODUCT_LEFT; i < product->noperands; i++) {
    if (!is_intact(&product->operands[i], out->last_write, to)) return false;
  }
  return out->mentions == 1 + readers;
}

// Gives each port its strides along the output's axes. False unless the loop reads each sum once.
static bool follow_output(const sy_step *loop, int port, folded *f, feed *feeds) {
  const sy_port *ports = loop->loop->ports;
  int64_t count = sy_product(loop->layouts[0].n, loop->layouts[0].sizes), sizes[SY_MAX_RANK] = {count};
  int64_t strides[MOST_FEEDS][SY_MAX_RANK] = {0};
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
      merges = feeds[i].strides[last] * f->sizes[last] == strides[i][d] * ports[i].width;
    }
    if (merges) {
      f->sizes[last] *= sizes[d];
      continue;
    }
    if (f->rank == MOST_AXES) return false;
    for (int i = 0; i < loop->noperands; i++) feeds[i].strides[f->rank] = strides[i][d] * ports[i].width;
    f->sizes[f->rank++] = sizes[d];
  }
  return count * ports[port].width == loop->operands[port].region->bytes && f->sizes[0] >= SHORTEST_LINE;
}

// Lists the operands that the feeds need after the product's, and returns how many there are in all. 0 if a port is
// neither contiguous nor constant along a line.
static int connect(sy_compiler *c, const sy_step *loop, const sy_region *out, feed *feeds, sy_address *operands) {
  int count = out->writer->noperands;
  for (int i = 0; i < loop->noperands; i++) {
    const sy_port *port = &loop->loop->ports[i];
    feed *f = &feeds[i];
    f->cell = port->cell;
    if (loop->operands[i].region == out) {
      f->kind = FEED_SUMS;
      continue;
    }
    if (f->strides[0] && f->strides[0] != port->width) return 0;
    f->kind = port->kind == SY_PORT_UNIFORM ? FEED_UNIFORM : f->strides[0] ? FEED_LINE : FEED_REPEATED;
    if (f->kind == FEED_REPEATED) f->fill = sy_vector_fill(c->machine->kernels, port->width);
    f->operand = i == 0 ? SY_PRODUCT_OUT : count++;
    operands[f->operand] = loop->operands[i];
  }
  return count;
}

// Turns the loop into the product with an epilogue, and leaves the product's own step with nothing to run.
static bool fold(sy_compiler *c, sy_step *loop, int port) {
  const sy_region *out = loop->operands[port].region;
  sy_step *product = out->writer;
  folded *f = SY_NEW(c, folded, 1);
  feed *feeds = SY_NEW(c, feed, loop->noperands);
  sy_address *operands = SY_NEW(c, sy_address, product->noperands + loop->noperands);
  memcpy(operands, product->operands, (size_t)product->noperands * sizeof *operands);
  int noperands = follow_output(loop, port, f, feeds) ? connect(c, loop, out, feeds, operands) : 0;
  if (!noperands) return false;
  f->run_into = product->sums->run_into;
  f->product = sy_keep(c, product->params, product->params_bytes);
  if (product->sums->dtype != SY_F32) f->narrow = sy_vector_convert(c->machine->kernels, SY_F32, product->sums->dtype);
  f->routine = loop->loop->routine;
  f->nfeeds = loop->noperands;
  f->fetches = !product->alone;
  f->feeds = sy_keep(c, feeds, (size_t)f->nfeeds * sizeof *feeds);
  *loop = (sy_step){run_folded,
                    f,
                    sizeof *f,
                    noperands,
                    SY_PRODUCT_LEFT,
                    operands,
                    .alone = product->alone,
                    .name = sy_step_name(c, "%s + pointwise", product->name),
                    .next = loop->next};
  product->run = NULL;
  return true;
}

// Of several products, as in a gated feed-forward layer, it takes the latest.
static void fold_latest(sy_compiler *c, sy_step *loop) {
  for (int before = INT32_MAX; before > 0;) {
    int chosen = 0, latest = 0;
    for (int i = 1; i < loop->noperands; i++) {
      int written = can_fold(loop, i) ? loop->operands[i].region->last_write : 0;
      if (written <= latest || written >= before) continue;
      chosen = i;
      latest = written;
    }
    before = chosen && !fold(c, loop, chosen) ? latest : 0;
  }
}

static void count_mentions(const sy_address *at) {
  for (const sy_shift *shift = at->shifts; shift; shift = shift->next) count_mentions(&shift->index);
  if (at->region) at->region->mentions++;
}

void sy_fold_epilogues(sy_compiler *c) {
  for (const sy_step *step = c->steps; step; step = step->next) {
    for (int i = 0; i < step->noperands; i++) count_mentions(&step->operands[i]);
  }
  int number = 1;
  for (sy_step *step = c->steps; step; step = step->next, number++) {
    if (step->loop && step->noperands <= MOST_FEEDS) fold_latest(c, step);
    for (int i = 0; i < step->nwritten; i++) {
      sy_region *region = step->operands[i].region;
      if (!region) continue;
      region->last_write = number;
      region->writer = step;
    }
  }
  for (sy_step **link = &c->steps; *link;) {
    if ((*link)->run || (*link)->turn) {
      link = &(*link)->next;
    } else {
      *link = (*link)->next;
    }
  }
}
