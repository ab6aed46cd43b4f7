#include "support.h"

#include <sys/mman.h>
#include <unistd.h>

const sy_kernels *table(int index) {
  static const char *const names[] = {"portable",  "neon",   "neon-dot",    "neon-bf16",   "neon-i8mm", "avx2",
                                      "avx2-vnni", "avx512", "avx512-vnni", "avx512-bf16", "amx"};
  const char *cap = getenv("SYSTOLIC_ISA"); // the tests' data depends on how many tables there are
  for (int i = 0; i < SY_COUNT(names); i++) {
    if (cap && i > 0 && strcmp(names[i - 1], cap) == 0) break;
    const sy_kernels *kernels = NULL;
    if (!CHECK_OK(sy_kernels_select(names[i], &kernels))) return NULL;
    if (strcmp(sy_kernels_name(kernels), names[i]) == 0 && index-- == 0) return kernels;
  }
  return NULL;
}

uint64_t random_bits(void) {
  static uint64_t state = 0x2545f4914f6cdd1d;
  state ^= state << 13;
  state ^= state >> 7;
  state ^= state << 17;
  return state;
}

int64_t random_between(int64_t low, int64_t high) {
  return low + (int64_t)((random_bits() >> 16) % (uint64_t)(high - low + 1));
}

double random_value(void) { return (double)(int64_t)random_bits() * 0x1p-62; }
sy_dtype random_float_type(void) { return (sy_dtype[]){SY_F16, SY_BF16, SY_BF16, SY_F32}[random_between(0, 3)]; }

void random_order(int rank, int *order) {
  for (int i = 0; i < rank; i++) {
    int64_t j = random_between(0, i);
    order[i] = j == i ? i : order[j];
    order[j] = i;
  }
}

array array_new(sy_dtype dtype, int rank, const int64_t *sizes, const int *order, layout how) {
  array a = {.dtype = dtype, .rank = rank, .count = sy_product(rank, sizes)};
  int64_t stride = how >= SCATTERED ? random_between(1, 3) : 1, span = 1, origin = 0;
  for (int i = rank - 1; i >= 0; i--) {
    const int d = order ? order[i] : i;
    if (d < 0 || d >= ARRAY_RANK) abort();
    a.sizes[d] = sizes[d];
    if (how == REPEATING && random_between(0, 2) == 0) continue;
    const bool backwards = how >= SCATTERED && random_between(0, 3) == 0;
    a.strides[d] = backwards ? -stride : stride;
    origin += backwards ? (sizes[d] - 1) * stride : 0;
    span += (sizes[d] - 1) * stride;
    stride = stride * sizes[d] + (how == DENSE ? 0 : random_between(0, 3));
  }
  if (a.count == 0) span = origin = 0;
  const int64_t page = sysconf(_SC_PAGESIZE), bytes = sy_round_up(span * sy_dtype_bytes(dtype) + 64, page);
  a.start = mmap(NULL, (size_t)(bytes + page), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (a.start == MAP_FAILED || mprotect(a.start + bytes, (size_t)page, PROT_NONE)) abort();
  memset(a.start, 0xff, (size_t)bytes);
  a.end = a.start + bytes;
  a.data = a.end - (span - origin) * sy_dtype_bytes(dtype);
  return a;
}

void array_free(array *a) { munmap(a->start, (size_t)(a->end - a->start + sysconf(_SC_PAGESIZE))); }

char *array_at(const array *a, int64_t index) {
  int64_t offset = 0;
  for (int d = a->rank - 1; d > 0; index /= a->sizes[d--]) offset += index % a->sizes[d] * a->strides[d];
  return a->data + (offset + index * a->strides[0]) * sy_dtype_bytes(a->dtype);
}

static double *zeros(int64_t count) {
  double *values = calloc((size_t)count + 1, sizeof *values);
  if (!values) abort();
  return values;
}

double *array_values(const array *a) {
  double *values = zeros(a->count);
  for (int64_t i = 0; i < a->count; i++) values[i] = sy_load_double(a->dtype, array_at(a, i));
  return values;
}

void array_fill(const array *a, double offset, double spread) {
  for (int64_t i = 0; i < a->count; i++) sy_store_double(a->dtype, offset + spread * random_value(), array_at(a, i));
}

double *array_random(const array *a) {
  array_fill(a, 0, sy_is_integer(a->dtype) ? 50 : 1);
  return array_values(a);
}

bool array_is_blank(const array *a) {
  return *a->start == (char)0xff && memcmp(a->start, a->start + 1, (size_t)(a->end - a->start - 1)) == 0;
}

expectation expect(const array *output) { return (expectation){output, zeros(output->count), zeros(output->count)}; }

bool is_close(double actual, double expected, double slack, sy_dtype dtype) {
  if (!isfinite(expected)) return isnan(expected) ? isnan(actual) : actual == expected;
  if (sy_is_float(dtype)) {
    const double smallest = dtype == SY_F16 ? 0x1p-14 : 0x1p-126;
    slack += fmax(fabs(expected) + slack, smallest) / (double)((int64_t)2 << sy_dtypes[dtype].mantissa_bits);
  }
  return fabs(actual - expected) <= slack;
}

static bool meets(const expectation *e, const char *name) {
  for (int64_t i = 0; i < e->output->count; i++) {
    double actual = sy_load_double(e->output->dtype, array_at(e->output, i));
    if (is_close(actual, e->values[i], e->slack[i], e->output->dtype)) continue;
    fprintf(stderr, "%s: element %lld is %.9g, not %.9g\n", name, (long long)i, actual, e->values[i]);
    return false;
  }
  return true;
}

// It spoils the block, as it may. A second delivery would find its element written, and turns that into an infinity.
static void store_block(const void *context, const sy_accumulators *block, int worker) {
  const array *output = context;
  const bool valid = worker >= 0 && worker < MOST_THREADS && block->length <= SY_LONGEST_ACCUMULATORS;
  for (int64_t i = 0; i < block->lines; i++) {
    for (int64_t j = 0; j < block->length; j++) {
      char *element = output->data + (block->offset + i * block->out_stride + j) * sy_dtype_bytes(output->dtype);
      const bool fresh = isnan(sy_load_double(output->dtype, element));
      sy_store_double(output->dtype, valid && fresh ? block->values[i * block->stride + j] : INFINITY, element);
      block->values[i * block->stride + j] = NAN;
    }
  }
}

sy_epilogue storing_epilogue(const array *output) { return (sy_epilogue){store_block, output}; }

sy_pool *pool(int index) {
  static sy_pool *pools[POOLS];
  if (index > 0 && !pools[index]) CHECK_OK(sy_pool_create(index == 1 ? 2 : MOST_THREADS, &pools[index]));
  return pools[index];
}

sy_arena *fresh_arena(void) {
  static sy_arena arena;
  sy_arena_destroy(&arena);
  return &arena;
}

void run_product(const sy_product_plan *plan, sy_pool *threads, sy_product_operands operands) {
  sy_product_plan *copy = malloc(plan->bytes);
  if (!copy) abort();
  memcpy(copy, plan, plan->bytes);
  memset((void *)plan, 0xff, plan->bytes);
  if (copy->packed_bytes && sy_pool_threads(threads) == 2) {
    array packed = array_new(SY_U8, 1, (int64_t[]){(int64_t)copy->packed_bytes}, NULL, DENSE);
    sy_product_pack(copy, threads, &(sy_product_operands){.right = operands.right, .scratch = operands.scratch},
                    packed.data);
    memset(operands.scratch, 0xff, copy->scratch_bytes);
    operands.packed = packed.data;
    sy_product_run(copy, threads, &operands);
    array_free(&packed);
  } else {
    sy_product_run(copy, threads, &operands);
  }
  free(copy);
}

static void run_once(kernel_call call, const sy_machine *machine) {
  const size_t bytes = call.scratch ? call.scratch(machine, call.context) : 0, fence = SY_SCRATCH_ALIGNMENT;
  void *scratch = NULL;
  if (posix_memalign(&scratch, SY_SCRATCH_ALIGNMENT, bytes + fence)) abort();
  memset(scratch, 0xff, bytes + fence);
  call.run(machine, call.context, scratch);
  for (size_t i = 0; i < fence; i++) CHECK(((unsigned char *)scratch)[bytes + i] == 0xff);
  free(scratch);
}

// Checks the first run's output and keeps it in `first`; later runs must match that. It leaves the output blank.
static bool check_output(const expectation *e, const char *name, bool is_first, char *first) {
  const array *out = e->output;
  const size_t bytes = (size_t)(out->end - out->start);
  bool passed = is_first ? CHECK(meets(e, name)) : CHECK(memcmp(first, out->start, bytes) == 0);
  if (is_first) {
    memcpy(first, out->start, bytes);
    for (int64_t i = 0; i < out->count; i++) memset(array_at(out, i), 0xff, (size_t)sy_dtype_bytes(out->dtype));
    passed &= CHECK(array_is_blank(out));
  }
  memset(out->start, 0xff, bytes);
  return passed;
}

bool check_kernel(kernel_call call, int outputs, expectation *expectations) {
  size_t bytes = 0;
  for (int i = 0; i < outputs; i++) bytes += (size_t)(expectations[i].output->end - expectations[i].output->start);
  char *first = (char *)zeros((int64_t)(bytes / sizeof(double)));
  bool passed = true;
  for (int t = 0; table(t); t++) {
    for (int p = 0; p < POOLS; p++) {
      run_once(call, &(sy_machine){table(t), pool(p)});
      char *kept = first;
      for (int i = 0; i < outputs; i++) {
        passed &= check_output(&expectations[i], sy_kernels_name(table(t)), p == 0, kept);
        kept += expectations[i].output->end - expectations[i].output->start;
      }
    }
  }
  for (int i = 0; i < outputs; i++) {
    free(expectations[i].values);
    free(expectations[i].slack);
  }
  free(first);
  return passed;
}
