// Mutants of valid programs, as text and as bytecode: ir_test_fuzz [COUNT [FIRST]]. One that is read must print and
// read again; then it is compiled, and run if it is small.
#include "host/pjrt/api.h"
#include "host/pjrt/objects.h"
#include "ir/print/print.h"
#include "ir/read/read.h"
#include "programs.h"
#include "samples.h"

enum { MOST_SEEDS = 64, MOST_ARRAYS = 256, MOST_BYTES = 1 << 20, MOST_NANOSECONDS = 10 * 1000 * 1000 };

// clang-format off
static const char *const words[] = {
    "0", "1", "7", "65536", "2147483648", "9223372036854775807", "-9223372036854775808", "1e999", "0x7FC0", "-1",
    "0x", "1x", "2x", "3x", "4x", "5x", "6x", "9x", "?x", " 0", " 1", " 2", " 3",
    "f16", "f32", "f64", "i16", "i32", "i64", "ui8", "bf16", "ui16", "ui32", "i1", "i4", "f8E4M3", "complex<f32>",
    "tensor<f32>", "tuple<>", "!stablehlo.token", "%0", "%arg0", "%arg1", "#1", "@main", "true", "dense<>", "array<i64>",
    ", 1", ",", "[", "]", "(", ")", "{", "}", "<", ">", "\"", "\\", "//", "^bb1:", "loc(", NULL,
};
// clang-format on

typedef struct tally {
  PJRT_Client *client;
  long compiled, ran;
} tally;

static void run_if_small(const sy_plan *plan, tally *t) {
  int count = plan->nparams + plan->nresults + 1;
  if (count > MOST_ARRAYS || plan->nanoseconds > MOST_NANOSECONDS) return;
  char *slots[MOST_ARRAYS] = {0};
  bool fits = true;
  for (int i = 0; i < count && fits; i++) {
    int result = i - plan->nparams;
    int64_t bytes =
        i == count - 1 ? plan->slab_bytes : sy_type_bytes(result < 0 ? &plan->params[i] : &plan->results[result]);
    fits = bytes <= MOST_BYTES && !posix_memalign((void **)&slots[i], SY_SCRATCH_ALIGNMENT, (size_t)bytes);
    // Indices come out both far too large and negative.
    bool is_bool = result < 0 && plan->params[i].dtype == SY_BOOL;
    for (int64_t at = 0; fits && result < 0 && at < bytes; at++) slots[i][at] = (char)(is_bool ? at & 1 : at * 37);
  }
  if (fits) sy_plan_run(plan, &t->client->stream.machine, slots);
  t->ran += fits;
  for (int i = 0; i < count; i++) free(slots[i]);
}

// Any other code would mean that the input was not seen to be at fault.
static bool is_refused(sy_error *error) {
  sy_code code = error ? sy_error_code(error) : SY_INVALID;
  if (code != SY_INVALID && code != SY_UNIMPLEMENTED && code != SY_EXHAUSTED) return !CHECK_OK(error);
  sy_error_release(error);
  return error != NULL;
}

// For one device, and if it needs more then for four replicas and for four partitions.
static void compile(const PJRT_Program *program, bool ends, tally *t) {
  static const char *const options[] = {"", "\x1a\x04\x20\x04\x28\x01", "\x1a\x06\x20\x01\x28\x04\x30\x01"};
  bool sharded = memmem(program->code, program->code_size, "sharding", strlen("sharding"));
  for (int i = 0; i < SY_COUNT(options); i++) {
    PJRT_Client_Compile_Args args = {.struct_size = PJRT_Client_Compile_Args_STRUCT_SIZE,
                                     .client = t->client,
                                     .program = program,
                                     .compile_options = options[i],
                                     .compile_options_size = strlen(options[i])};
    if (is_refused((sy_error *)sy_host_api()->PJRT_Client_Compile(&args))) continue;
    t->compiled++;
    if (!i && ends) run_if_small(args.executable->executable->plan, t);
    PJRT_LoadedExecutable_Destroy_Args destroy = {sizeof destroy, NULL, args.executable};
    CHECK_OK((sy_error *)sy_host_api()->PJRT_LoadedExecutable_Destroy(&destroy));
    if (!sharded) return;
  }
}

static bool feed(unsigned char *bytes, size_t size, void *context) {
  sy_module *module = NULL, *again = NULL;
  if (is_refused(sy_read_program(bytes, size, &module))) return false;
  char *text = NULL;
  size_t length = 0;
  bool printed = CHECK_OK(sy_print(module, &text, &length));
  // The printer does not spell Shardy's attributes.
  if (printed && !strstr(text, "sdy.")) CHECK_OK(sy_read_program(text, length, &again));
  // A loop may never end, and a collective waits for its peers.
  static const char *const waiting[] = {"stablehlo.while", "replica", "partition_id", "source_target", "sdy."};
  bool ends = printed;
  for (int i = 0; i < SY_COUNT(waiting) && ends; i++) ends = !strstr(text, waiting[i]);
  compile(&(PJRT_Program){PJRT_Program_STRUCT_SIZE, NULL, (char *)bytes, size, "mlir", strlen("mlir")}, ends, context);
  free(text);
  sy_module_destroy(again);
  sy_module_destroy(module);
  return true;
}

static PJRT_Client *open_client(void) {
  setenv("SYSTOLIC_CHIPS", "4", 1);
  setenv("SYSTOLIC_THREADS", "1", 1);
  PJRT_Client_Create_Args args = {.struct_size = PJRT_Client_Create_Args_STRUCT_SIZE};
  if (!CHECK_OK((sy_error *)sy_host_api()->PJRT_Client_Create(&args))) abort();
  return args.client;
}

static void fuzz(const char *title, const fuzzer *f, long count, int argc, char **argv) {
  tally *t = f->context;
  for (int i = 0; i < f->nseeds; i++) CHECK(feed((unsigned char *)f->seeds[i].bytes, f->seeds[i].size, t));
  t->compiled = t->ran = 0;
  printf("%s: ", title);
  fuzz_run(f, count, argc, argv);
  printf("  %ld compilations, %ld runs\n", t->compiled, t->ran);
  CHECK(argc > 1 || t->ran > 0);
}

int main(int argc, char **argv) {
  static tally t;
  t.client = open_client();
  fuzz_input texts[MOST_SEEDS], codes[MOST_SEEDS] = {load_program("sharded", "new")};
  int ntexts = 0, ncodes = 1;
  for (int i = 0; i < SY_COUNT(program_names); i++) {
    texts[ntexts++] = load_program(program_names[i], "text");
    codes[ncodes++] = load_program(program_names[i], "old");
    codes[ncodes++] = load_program(program_names[i], "new");
  }
  char *printed[MOST_SEEDS] = {0};
  for (int i = 0; i < sample_count() && ntexts < MOST_SEEDS; i++) {
    sy_module *module = sample_module(i);
    size_t length = 0;
    if (CHECK_OK(sy_print(module, &printed[i], &length))) texts[ntexts++] = (fuzz_input){(void *)printed[i], length};
    sy_module_destroy(module);
  }
  fuzz("text", &(fuzzer){texts, ntexts, words, feed, &t}, 10000, argc, argv);
  fuzz("bytecode", &(fuzzer){codes, ncodes, NULL, feed, &t}, 10000, argc, argv);
  for (int i = 0; i < MOST_SEEDS; i++) free(printed[i]);
  return check_summary();
}
