// Several threads in one context, each using it in another way. They run on the host plugin, and again while that poses
// as one of XLA's, whose programs are compiled in the background. `make sanitize` runs this under ThreadSanitizer.
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "aten/record/capture.h"
#include "base/pjrt.h"
#include "base/util.h"
#include "check.h"
#include "runtime/trace/trace.h"

// A product of this size goes through the plugin's queue and its pool.
enum { SIDE = 192, COUNT = SIDE * SIDE, ROUNDS = 12 };

#define MUST(call) (CHECK_OK(call) ? (void)0 : abort())

static const int64_t square[] = {SIDE, SIDE}, rows[] = {SIDE, 1}, one[] = {1};
static bool profiles;
static sy_device *device;
static sy_context *context;
static sy_tensor identity; // which all threads read

typedef struct caller {
  sy_timing timing;
  sy_capture *capture;
} caller;

static const sy_aten_op *find_op(const char *name) {
  for (int i = 0; sy_aten_op_at(i); i++) {
    if (strcmp(sy_aten_op_at(i)->schema->name, name) == 0) return sy_aten_op_at(i);
  }
  abort();
}

static sy_arg tensor(sy_tensor t) { return (sy_arg){.kind = SY_ARG_TENSOR, .tensor = t}; }
static sy_arg number(int64_t value) { return (sy_arg){.kind = SY_ARG_SCALAR, .scalar = {SY_I64, true, {value}}}; }
static sy_tensor matrix(sy_cell *cell) { return (sy_tensor){cell, square, rows, 0, 2, SY_F32}; }

// The op works in place if its first argument is written.
static sy_result call(const caller *by, const char *name, int nargs, sy_arg *args) {
  sy_call c = {find_op(name),
               name,
               args,
               nargs,
               nargs,
               .ntargets = args->written,
               .default_float = SY_F32,
               .precisions = {SY_PRECISION_HIGHEST},
               .timing = by->timing,
               .capture = by->capture};
  sy_results results = {0};
  MUST(sy_aten_call(context, &c, &results));
  return results.items[0];
}

// Gives x @ identity + 1.
static sy_tensor count_up(const caller *by, sy_tensor x) {
  sy_tensor product = matrix(call(by, "mm", 2, (sy_arg[]){tensor(x), tensor(identity)}).cell);
  call(by, "add.Tensor", 3, (sy_arg[]){{SY_ARG_TENSOR, .written = true, .tensor = product}, number(1), number(1)});
  return product;
}

static sy_tensor upload_diagonal(float value) {
  float *elements = calloc(COUNT, sizeof *elements);
  if (!elements) abort();
  for (int i = 0; i < COUNT; i += SIDE + 1) elements[i] = value;
  sy_cell *cell = NULL;
  MUST(sy_cell_create(COUNT * sizeof *elements, &cell));
  sy_tensor x = matrix(cell);
  MUST(sy_aten_upload(context, &x, elements));
  free(elements);
  return x;
}

static bool starts_with(sy_tensor x, float first, float second) {
  float row[SIDE] = {0};
  return CHECK_OK(sy_aten_download(context, &(sy_tensor){x.cell, square, one, 0, 1, SY_F32}, row)) && row[0] == first &&
         row[1] == second;
}

static void count_in_a_loop(sy_timing timing) {
  sy_tensor x = upload_diagonal(5);
  for (int round = 1; round <= ROUNDS; round++) {
    sy_cell *old = x.cell;
    x = count_up(&(caller){timing, NULL}, x);
    sy_cell_release(old);
    if (round % 3 == 0) CHECK(starts_with(x, (float)(5 + round), (float)round));
  }
  sy_cell_release(x.cell);
}

static void eager(void) { count_in_a_loop(SY_AT_ONCE); }
static void deferred(void) { count_in_a_loop(SY_DEFER); }

static void captured(void) {
  sy_tensor x = upload_diagonal(7), stand_in = x;
  sy_capture *capture = NULL;
  MUST(sy_capture_begin(context, 1, &x, &stand_in.cell, &capture));
  sy_cell *sum =
      call(&(caller){SY_AT_ONCE, capture}, "add.Tensor", 3, (sy_arg[]){tensor(stand_in), number(2), number(1)}).cell;
  MUST(sy_capture_finish(capture, 1, &sum));
  sy_cell_release(sum);
  sy_cell_release(stand_in.cell);
  for (int round = 1; round <= ROUNDS; round++) {
    MUST(sy_capture_replay(capture, &(sy_replay){&x, .returned = &sum}));
    sy_cell_release(x.cell);
    x.cell = sum;
    CHECK(starts_with(x, (float)(7 + 2 * round), (float)(2 * round)));
  }
  sy_cell_release(x.cell);
  sy_capture_destroy(capture);
}

static void sized_by_data(void) {
  for (int round = 0; round < ROUNDS; round++) {
    sy_result places = call(&(caller){SY_AT_ONCE, NULL}, "nonzero", 1, (sy_arg[]){tensor(identity)});
    CHECK(places.sizes[0] == SIDE);
    sy_cell_release(places.cell);
  }
}

// Each mistake must come back to this thread, and to no other.
static void mistaken(void) {
  sy_tensor index = {NULL, one, one, 0, 1, SY_I64};
  MUST(sy_cell_create(sizeof(int64_t), &index.cell));
  MUST(sy_aten_upload(context, &index, &(int64_t){SIDE}));
  for (int round = 0; round < ROUNDS; round++) {
    sy_arg args[] = {tensor(identity), {.kind = SY_ARG_INT}, tensor(index)};
    sy_tensor row = {call(&(caller){SY_AT_ONCE, NULL}, "index_select", 3, args).cell, square, one, 0, 1, SY_F32};
    float elements[SIDE];
    CHECK_ERROR(sy_aten_download(context, &row, elements), SY_OUT_OF_RANGE, "index_select");
    sy_cell_release(row.cell);
  }
  sy_cell_release(index.cell);
}

static uint64_t no_tag(void) { return 0; }
static void check_span(void *user, const sy_trace_span *span) {
  CHECK(!user && span->name[0] && span->start <= span->end);
}

static void onlooker(void) {
  for (int round = 0; round < ROUNDS; round++) {
    if (profiles) sy_trace_start(no_tag);
    sy_marker *marker = NULL;
    MUST(sy_marker_create(device, &marker));
    CHECK(CHECK_OK(sy_marker_synchronize(marker)) && sy_marker_passed(marker));
    sy_marker_release(marker);
    CHECK(starts_with(identity, 1, 0));
    sy_memory memory;
    sy_device_memory(device, &memory);
    CHECK(memory.allocated > 0);
    sy_trace_stop(check_span, NULL);
  }
}

static void *play(void *part) {
  (*(void (**)(void))part)();
  return NULL;
}

static void play_all(void) {
  static void (*parts[])(void) = {eager, eager, deferred, deferred, captured, sized_by_data, mistaken, onlooker};
  pthread_t threads[SY_COUNT(parts)];
  identity = upload_diagonal(1);
  for (int i = 0; i < SY_COUNT(parts); i++) {
    if (pthread_create(&threads[i], NULL, play, (void *)&parts[i]) != 0) abort();
  }
  for (int i = 0; i < SY_COUNT(parts); i++) pthread_join(threads[i], NULL);
  CHECK_OK(sy_device_synchronize(device));
  sy_trace_stop(check_span, NULL);
  sy_cell_release(identity.cell);
}

static void share_a_context(const char *plugin) {
  setenv("SYSTOLIC_PLUGIN", plugin, 1);
  sy_client *client = NULL;
  MUST(sy_client_create(&(sy_search){.host_library = HOST_PLUGIN}, &client));
  device = sy_client_device(client, 0);
  MUST(sy_context_create(device, &context));
  play_all();
  sy_context_destroy(context);
  sy_client_destroy(client);
}

static void threads_share_a_context(void) {
  profiles = true;
  share_a_context("host");
}

static const PJRT_Api *host;

static PJRT_Error *another_platform(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "other";
  args->platform_name_size = strlen(args->platform_name);
  return NULL;
}

static PJRT_Error *compile_slowly(PJRT_Client_Compile_Args *args) {
  usleep(5000);
  return host->PJRT_Client_Compile(args);
}

// Nothing is held back while a profiler runs, so the first round has none.
static void threads_share_a_backlog(void) {
  void *inner = dlopen(HOST_PLUGIN, RTLD_LAZY), *outer = dlopen(STAND_IN_PLUGIN, RTLD_LAZY);
  if (!inner || !outer) abort();
  host = ((const PJRT_Api *(*)(void))dlsym(inner, "GetPjrtApi"))();
  PJRT_Api *api = dlsym(outer, "stand_in_api");
  *api = *host;
  api->PJRT_Client_PlatformName = another_platform;
  api->PJRT_Client_Compile = compile_slowly;
  for (int round = 0; round < 2; round++) {
    profiles = round == 1;
    share_a_context(STAND_IN_PLUGIN);
  }
}

int main(void) {
  setenv("SYSTOLIC_THREADS", "3", 1);
  setenv("SYSTOLIC_CACHE", "off", 1);
  RUN(threads_share_a_context);
  RUN(threads_share_a_backlog);
  return check_summary();
}
