// Whatever a file says, loading, specialising and running it ends in a result or an error. Files are mutated, and since
// that seldom gives a new call that is valid, graphs of random calls are made too. Usage: PROGRAM [COUNT [FIRST]].
#include <sys/resource.h>
#include <unistd.h>

#include "aten/aten.h"
#include "fuzz.h"
#include "support.h"

// A valid file may ask for any amount of memory, and has then to be refused like a model that is too large.
const char *__asan_default_options(void) __attribute__((visibility("default")));
const char *__asan_default_options(void) { return "allocator_may_return_null=1:max_allocation_size_mb=64"; }

enum { MOST_PORTS = 64, MOST_BYTES = 1 << 16, COUNT = 600 };

static int arguments;
static char **words_of_command;
static long runs;

static void run(sy_engine *engine, const sy_type *types, uint64_t *state) {
  const sy_engine_info *info = sy_engine_describe(engine);
  sy_shape *shape = NULL;
  sy_error_release(sy_engine_specialise(engine, types, (sy_precisions){0}, &shape));
  if (!shape || !state) {
    sy_shape_release(shape);
    return;
  }
  static unsigned char elements[MOST_BYTES];
  int64_t strides[MOST_PORTS][SY_MAX_RANK];
  sy_tensor inputs[MOST_PORTS];
  sy_cell *outputs[MOST_PORTS];
  for (int i = 0; i < info->ninputs; i++) {
    unsigned mask = fuzz_below(state, 2) ? 0xff : 0;
    for (int64_t b = 0; b < sy_type_bytes(&types[i]); b++) elements[b] = (unsigned char)(fuzz_random(state) & mask);
    inputs[i] = upload(&types[i], elements, strides[i]);
  }
  sy_error *error = sy_shape_run(shape, inputs, 0, 0, outputs);
  runs += !error;
  for (int i = 0; i < info->noutputs && !error; i++) sy_cell_release(outputs[i]);
  for (int i = 0; i < info->ninputs; i++) sy_cell_release(inputs[i].cell);
  sy_error_release(error);
  sy_error_release(sy_device_synchronize(device));
  sy_shape_release(shape);
}

// Each dimension is a little above its least value. False if an input would be large.
static bool choose_types(const sy_engine_info *info, int64_t above, sy_type *types) {
  for (int i = 0; i < info->ninputs; i++) {
    const sy_port *port = &info->inputs[i];
    types[i] = (sy_type){port->dtype, .rank = port->rank};
    int64_t bytes = sy_dtype_bytes(port->dtype), max = 0;
    for (int d = 0; d < port->rank; d++) {
      sy_extent_range(info, &port->sizes[d], &types[i].dims[d], &max);
      if (types[i].dims[d] > MOST_BYTES) return false;
      types[i].dims[d] += above * port->sizes[d].scale;
      bytes *= sy_max64(types[i].dims[d], 1);
      if (bytes > MOST_BYTES) return false;
    }
  }
  return true;
}

static bool feed(unsigned char *bytes, size_t size, void *unused) {
  (void)unused;
  mend_header(bytes, size);
  write_file("mutant", bytes, size);
  sy_engine *engine = NULL;
  sy_error_release(sy_engine_load(context, "mutant", false, &engine));
  CHECK(unlink("mutant") == 0);
  if (!engine) return false;
  const sy_engine_info *info = sy_engine_describe(engine);
  uint64_t state = size;
  sy_type types[MOST_PORTS];
  sy_error_release(sy_engine_verify(engine));
  for (int above = 0; above < 2 && info->ninputs <= MOST_PORTS && info->noutputs <= MOST_PORTS; above++) {
    if (choose_types(info, above, types)) run(engine, types, &state);
  }
  sy_engine_destroy(engine);
  return true;
}

// Each random call is followed by those that bound its result and add it up, for an output of a known type.
enum { INPUTS = 10, CALLS = 12, ARGUMENT_WORDS = 256 };
enum { ITSELF, ITEM, TENSOR, NUMEL, IS_SMALL, ASSERTION, SUM, FOLLOWERS };

typedef struct trial {
  uint64_t state;
  bool wild; // it has extreme numbers, so it is compiled and not run
  sy_type types[INPUTS];
  struct {
    const char *op;
    bool is_tuple, dropped;
    int count;
    int64_t words[ARGUMENT_WORDS];
  } calls[CALLS];
  bool changed;
} trial;

static int64_t below(trial *t, int limit) { return (int64_t)fuzz_below(&t->state, (size_t)limit); }

static int64_t any_integer(trial *t) {
  static const int64_t usual[] = {0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 4, -1, -1, -2, 6};
  static const int64_t extreme[] = {INT32_MAX, -INT32_MAX, INT64_MAX, INT64_MIN, INT64_C(1) << 40, 1 << 30, 65536, -17};
  return t->wild && below(t, 3) == 0 ? extreme[below(t, SY_COUNT(extreme))] : usual[below(t, SY_COUNT(usual))];
}

static void put_float(trial *t, words *w) {
  static const double floats[] = {0, 1, 0.5, 2, 1e-5, -1, 1e300, 1e-300, 0x1p63, __builtin_inf(), __builtin_nan("")};
  int64_t bits = 0;
  memcpy(&bits, &floats[below(t, t->wild ? SY_COUNT(floats) : 6)], sizeof bits);
  PUT(w, FLOAT, bits);
}

static void put_tensor(trial *t, words *w, int call) {
  PUT(w, VALUE, call && below(t, 3) == 0 ? INPUTS + below(t, call) * FOLLOWERS + TENSOR : below(t, INPUTS));
}

static void put_argument(trial *t, words *w, sy_param_type type, int call) {
  static const char *const texts[] = {"none",  "tanh", "floor",    "sum", "mean", "amax",      "add",      "same",
                                      "right", "xy",   "circular", "r",   "ii",   "ij,jk->ik", "...i,...", "reflect"};
  if (type == SY_PARAM_TENSOR_OR_SCALAR) type = below(t, 3) ? SY_PARAM_TENSOR : SY_PARAM_SCALAR;
  if (type == SY_PARAM_SCALAR) type = below(t, 2) ? SY_PARAM_INT : SY_PARAM_FLOAT;
  switch (type) {
  case SY_PARAM_TENSOR: put_tensor(t, w, call); return;
  case SY_PARAM_INT: PUT(w, INTEGER, any_integer(t)); return;
  case SY_PARAM_FLOAT: put_float(t, w); return;
  case SY_PARAM_DTYPE: PUT(w, DTYPE, 1 + below(t, LAST_TYPE)); return;
  case SY_PARAM_FORMAT: PUT(w, FORMAT, below(t, 4)); return;
  case SY_PARAM_BINDING: PUT(w, NONE); return;
  case SY_PARAM_STRING:
    PUT(w, STRING);
    put_text(w, texts[below(t, SY_COUNT(texts))]);
    return;
  default: break;
  }
  sy_param_type item = type == SY_PARAM_INTS     ? SY_PARAM_INT
                       : type == SY_PARAM_FLOATS ? SY_PARAM_FLOAT
                                                 : SY_PARAM_TENSOR;
  int64_t count = below(t, 2) ? 1 + below(t, 2) : below(t, t->wild && type == SY_PARAM_INTS ? 18 : 5);
  for (PUT(w, LIST, count); count--;) {
    if (type == SY_PARAM_OPTIONAL_TENSORS && below(t, 3) == 0) {
      PUT(w, NONE);
    } else {
      put_argument(t, w, item, call);
    }
  }
}

static void invent(trial *t, uint64_t number) {
  static words w;
  *t = (trial){.state = number, .wild = number % 3 == 0};
  int nops = 0;
  while (sy_engine_op_at(nops)) nops++;
  int64_t side = 1 + below(t, 3), rank = below(t, 5);
  for (int i = 0; i < INPUTS; i++) {
    sy_type *type = &t->types[i];
    sy_engine_dtype_from(i < 6 ? FLOAT32_TYPE : i < 8 ? INT64_TYPE : 1 + below(t, LAST_TYPE), &type->dtype);
    type->rank = (int)(below(t, 2) ? rank : below(t, 6));
    for (int d = 0; d < type->rank; d++) type->dims[d] = below(t, 8) ? side : below(t, 5);
  }
  // One op is tried several times in a graph, since few sets of arguments suit it.
  for (int call = 0, op = 0; call < CALLS; call++) {
    if (call % 4 == 0) op = (int)below(t, nops);
    const sy_schema *schema = sy_engine_op_at(op);
    t->calls[call].op = schema->name;
    w.count = 0;
    PUT(&w, schema->count);
    for (int i = 0; i < schema->count; i++) {
      if (schema->params[i].optional && below(t, 2)) {
        PUT(&w, NONE);
      } else {
        put_argument(t, &w, schema->params[i].type, call);
      }
    }
    t->calls[call].count = w.count;
    memcpy(t->calls[call].words, w.v, sizeof t->calls[call].words);
  }
}

static void write_trial(const trial *t, words *w) {
  enum { CLONE = CALLS, GET, ALIAS, COUNT_OF, LESS, ASSERT, ADD_UP };
  static const char *const helpers[] = {"clone", "py.getitem", "alias", "sym_numel", "py.lt", "_assert_scalar", "sum"};
  w->count = 0;
  PUT(w, 0, FLOAT32_TYPE, 0, INPUTS);
  for (int i = 0; i < INPUTS; i++) {
    PUT(w, 0, sy_engine_dtype_number(t->types[i].dtype), t->types[i].rank);
    for (int d = 0; d < t->types[i].rank; d++) PUT(w, -1, 0, t->types[i].dims[d]);
  }
  PUT(w, 0, CALLS + SY_COUNT(helpers));
  for (int i = 0; i < CALLS + SY_COUNT(helpers); i++) put_text(w, i < CALLS ? t->calls[i].op : helpers[i - CALLS]);
  PUT(w, (int64_t)CALLS * FOLLOWERS);
  for (int i = 0, value = INPUTS; i < CALLS; i++, value += FOLLOWERS) {
    if (t->calls[i].dropped) {
      PUT(w, CLONE, 2, VALUE, i % INPUTS, NONE);
    } else {
      PUT(w, i);
      put_words(w, (size_t)t->calls[i].count, t->calls[i].words);
    }
    bool is_tuple = t->calls[i].is_tuple && !t->calls[i].dropped;
    if (is_tuple) PUT(w, GET, 2, VALUE, value, INTEGER, -(i % 2));
    if (!is_tuple) PUT(w, ALIAS, 1, VALUE, value);
    PUT(w, ALIAS, 1, VALUE, value + ITEM, COUNT_OF, 1, VALUE, value + TENSOR);
    PUT(w, LESS, 2, VALUE, value + NUMEL, INTEGER, t->wild ? INT64_MAX : 4096);
    PUT(w, ASSERT, 2, VALUE, value + IS_SMALL, STRING, 0, ADD_UP, 2, VALUE, value + TENSOR, DTYPE, FLOAT32_TYPE);
  }
  PUT(w, CALLS);
  for (int i = 0; i < CALLS; i++) PUT(w, 0, FLOAT32_TYPE, 0, INPUTS + i * FOLLOWERS + SUM);
}

static void amend(void *user, int call, const char *op, const char *why, sy_expected *expected) {
  (void)op, (void)why, (void)expected;
  trial *t = user;
  int i = call / FOLLOWERS;
  t->changed = t->changed || !t->calls[i].dropped;
  if (call % FOLLOWERS == ITEM && !t->calls[i].is_tuple) {
    t->calls[i].is_tuple = true;
  } else {
    t->calls[i].dropped = true;
  }
}

// Calls are dropped until the rest can be lowered. Gives how many are left.
static int try_calls(uint64_t number) {
  static trial t;
  static words graph;
  invent(&t, number);
  do {
    write_trial(&t, &graph);
    sy_engine *engine = NULL;
    if (!CHECK_OK(sy_engine_create(context, graph.v, (size_t)graph.count * 8, 0, NULL, &engine))) return 0;
    t.changed = false;
    sy_error_release(sy_engine_check(engine, t.types, amend, &t));
    if (!t.changed) run(engine, t.types, t.wild ? NULL : &t.state);
    sy_engine_destroy(engine);
  } while (t.changed);
  int kept = 0;
  for (int i = 0; i < CALLS; i++) kept += !t.calls[i].dropped;
  return kept;
}

static void random_calls_are_safe(void) {
  long count = arguments > 1 ? strtol(words_of_command[1], NULL, 10) : COUNT, kept = 0;
  long first = arguments > 2 ? strtol(words_of_command[2], NULL, 10) : 0;
  runs = 0;
  for (long number = first; number < first + count; number++) {
    if (arguments > 2) (void)fprintf(stderr, "graph %ld\n", number);
    kept += try_calls((uint64_t)number);
  }
  printf("%ld of %ld calls were lowered, and %ld graphs ran\n", kept, count * CALLS, runs);
  CHECK(count < COUNT || (kept > count && runs > count / 2));
}

static void mutated_files_are_safe(void) {
  static unsigned char bytes[1 << 14];
  fuzz_input seed = {bytes, read_file(TEST_FOLDER "/version-1.engine", bytes, sizeof bytes)};
  runs = 0;
  long taken = fuzz_run(&(fuzzer){&seed, 1, .feed = feed}, 3L * COUNT, arguments, words_of_command);
  CHECK(arguments > 1 || (taken > 0 && runs > 0));
}

static void cases(void) {
  RUN(mutated_files_are_safe);
  RUN(random_calls_are_safe);
}

int main(int argc, char **argv) {
  arguments = argc;
  words_of_command = argv;
#ifndef __SANITIZE_ADDRESS__
  setenv("SYSTOLIC_THREADS", "2", 1); // their stacks count too
  setrlimit(RLIMIT_DATA, &(struct rlimit){512 << 20, 512 << 20});
#endif
  on_plugins(false, cases);
  return check_summary();
}
