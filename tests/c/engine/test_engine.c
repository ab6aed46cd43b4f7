// Engines in memory and in files, on both plugins.
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "aten/aten.h"
#include "engine/file/checksum.h"
#include "engine/graph/graph.h"
#include "support.h"

static sample_weights first, second;
static const sy_type square = {SY_F32, 2, {WIDTH, WIDTH}};

static bool on_host(void) { return sy_client_plugin(client)->kind == SY_PLUGIN_HOST; }

static void every_op_can_be_played(void) {
  for (int i = 0; sy_aten_op_at(i); i++) {
    if (!CHECK(sy_engine_op_named(sy_aten_op_at(i)->schema->name))) puts(sy_aten_op_at(i)->schema->name);
  }
  for (int i = 0; sy_engine_op_at(i); i++) {
    const sy_engine_row *row = sy_op_form_named(sy_engine_op_at(i)->name).op->row;
    if (row && row->other) CHECK(sy_engine_op_named(row->other) != NULL);
    if (i) CHECK(strcmp(sy_engine_op_at(i - 1)->name, sy_engine_op_at(i)->name) < 0);
  }
  CHECK(sy_engine_op_named("__ior__.Tensor") && !sy_engine_op_named("cat_") && !sy_engine_op_named(""));
  CHECK(sy_checksum(sy_checksum(0, "The quick brown fox jumps", 25), " over the lazy dog", 18) == 0x414fa339);
}

static void checksums_of_any_length_and_alignment_are_zlibs(void) {
  unsigned char bytes[1200];
  for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (unsigned char)(i * i / 7 + 1);
  for (size_t start = 0; start < 17; start++) {
    uint32_t rest = ~(uint32_t)start;
    for (size_t end = start; end < sizeof bytes; end++) {
      CHECK(sy_checksum((uint32_t)start, bytes + start, end - start) == ~rest);
      rest ^= bytes[end];
      for (int bit = 0; bit < 8; bit++) rest = rest >> 1 ^ (rest & 1 ? 0xedb88320U : 0);
    }
  }
}

static void each_shape_is_compiled_once(void) {
  sy_engine *engine = create_sample(&first);
  CHECK(sample_agrees(engine, &first, 1, 1) && sample_agrees(engine, &first, 9, 8));
  int64_t compiles = sy_counter_value(SY_COUNT_COMPILES), launches = sy_counter_value(SY_COUNT_LAUNCHES);
  CHECK(sample_agrees(engine, &first, 1, 1));
  CHECK(sy_counter_value(SY_COUNT_COMPILES) == compiles && sy_counter_value(SY_COUNT_LAUNCHES) == launches + 1);
  if (on_host()) {
    for (int i = 0; i < 9 * 8; i++) CHECK(i == 2 * 8 + 2 || sample_agrees(engine, &first, 1 + i / 8, 1 + i % 8));
    compiles = sy_counter_value(SY_COUNT_COMPILES);
    CHECK(sample_agrees(engine, &first, 9, 8) && sy_counter_value(SY_COUNT_COMPILES) == compiles);
    CHECK(sample_agrees(engine, &first, 1, 1) && sy_counter_value(SY_COUNT_COMPILES) == compiles + 1);
  }
  sy_engine_destroy(engine);
}

static sy_error *specialise(sy_engine *engine, sy_type x, int64_t shift) {
  sy_shape *shape = NULL;
  sy_error *error = sy_engine_specialise(engine, (sy_type[]){x, {SY_F32, 1, {shift}}}, exact, &shape);
  sy_shape_release(shape);
  return error;
}

static void errors_name_the_input_and_the_range(void) {
  sy_engine *e = create_sample(&first);
  const sy_type x = {SY_F32, 3, {2, 3, WIDTH}};
  CHECK_ERROR(specialise(e, (sy_type){SY_F32, 3, {10, 3, WIDTH}}, 7), SY_OUT_OF_RANGE,
              "input 'x' has size 10 in dimension 0: that is outside the range [1, 9] of batch");
  CHECK_ERROR(specialise(e, (sy_type){SY_F32, 3, {2, 3, 5}}, 7), SY_OUT_OF_RANGE, "dimension 2: it is fixed at 32");
  CHECK_ERROR(specialise(e, x, 19), SY_OUT_OF_RANGE, "outside the range [3, 17] of 2*length + 1");
  CHECK_ERROR(specialise(e, x, 8), SY_OUT_OF_RANGE, "'shift' has size 8 in dimension 0: it must be 2*length + 1");
  CHECK_ERROR(specialise(e, x, 9), SY_OUT_OF_RANGE, "of range [3, 17], which input 'x' has made 7");
  CHECK_ERROR(specialise(e, (sy_type){SY_F32, 3, {3, 3, WIDTH}}, 7), SY_OUT_OF_RANGE,
              "not both 3; here batch = 3 (input 'x', range [1, 9]), length = 3");
  CHECK_ERROR(specialise(e, (sy_type){SY_BF16, 3, {2, 3, WIDTH}}, 7), SY_INVALID, "'x' has dtype bfloat16");
  CHECK_ERROR(specialise(e, (sy_type){SY_F32, 1, {2}}, 7), SY_INVALID, "'x' has 1 dimensions");
  int index = 0;
  CHECK_ERROR(sy_engine_find_input(e, "z", &index), SY_INVALID, "no input 'z'; it has x, shift");
  sy_engine_destroy(e);
}

static void note_refusal(void *user, int call, const char *op, const char *why, sy_expected *expected) {
  char *notes = user;
  (void)snprintf(notes + strlen(notes), 200, "%d %s: %s\n", call, op, why);
  *expected = (sy_expected){1, .types = {{SY_F32, 3, {2, 3, call == 5 ? 7 : WIDTH}}}};
}

static void a_check_goes_on_past_refused_calls(void) {
  static words graph;
  write_sample(&graph, "frobnicate");
  sy_weight_source sources[] = {{{.sizes = square.dims, .rank = 2, .dtype = SY_F32}, .elements = first.weight},
                                {{.sizes = square.dims, .rank = 1, .dtype = SY_F32}, .elements = first.bias}};
  sy_engine *engine = NULL, *loaded = NULL;
  if (!CHECK_OK(sy_engine_create(context, graph.v, (size_t)graph.count * 8, 2, sources, &engine))) return;
  char notes[1000] = "";
  CHECK_ERROR(sy_engine_check(engine, (sy_type[]){{SY_F32, 3, {2, 3, WIDTH}}, {SY_F32, 1, {7}}}, note_refusal, notes),
              SY_INVALID, "output 'y' comes out as float32 [2, 3, 7]");
  CHECK(strcmp(notes, "5 frobnicate: engines have no such op\n") == 0);
  CHECK_OK(sy_engine_save(engine, "unknown", NULL));
  CHECK_ERROR(sy_engine_load(context, "unknown", true, &loaded), SY_UNIMPLEMENTED, "cannot run: frobnicate");
  CHECK(unlink("unknown") == 0);
  sy_engine_destroy(engine);
}

static void count_release(void *owner) { ++*(atomic_int *)owner; }

static void a_refit_is_all_or_nothing(void) {
  static atomic_int released;
  released = 0;
  sy_engine *engine = create_sample(&first);
  CHECK(sample_agrees(engine, &first, 2, 2));
  sy_weight_source sources[] = {
      {{.sizes = square.dims, .rank = 2, .dtype = SY_F32}, second.weight, count_release, &released, false},
      {{.sizes = square.dims, .rank = 1, .dtype = SY_F16}, second.bias, count_release, &released, true}};
  CHECK_ERROR(sy_engine_refit(engine, 2, (int[]){0, 1}, sources), SY_INVALID, "'bias' is given as float16 [32]");
  CHECK(released == 2 && sample_agrees(engine, &first, 2, 2));
  int64_t compiles = sy_counter_value(SY_COUNT_COMPILES);
  sources[1].tensor.dtype = SY_F32;
  CHECK_OK(sy_engine_refit(engine, 2, (int[]){0, 1}, sources));
  CHECK(sample_agrees(engine, &second, 2, 2) && sy_counter_value(SY_COUNT_COMPILES) == compiles);
  CHECK(!on_host() || released == 3); // the bias is copied
  sy_engine_destroy(engine);
  for (int tries = 0; released < 4 && tries < 60000; tries++) usleep(1000);
  CHECK(released == 4);
}

static void a_weight_on_the_device_is_a_snapshot(void) {
  sy_engine *engine = create_sample(&first), *loaded = NULL;
  int64_t strides[SY_MAX_RANK];
  sy_tensor weight = upload(&square, first.weight, strides);
  CHECK_OK(sy_engine_refit(engine, 1, (int[]){0}, &(sy_weight_source){.tensor = weight}));
  sy_tensor row = {weight.cell, square.dims, strides + 1, WIDTH, 1, SY_F32};
  CHECK_OK(sy_aten_upload(context, &row, second.bias)); // whose program would donate the buffer
  float written[WIDTH * WIDTH];
  CHECK_OK(sy_aten_download(context, &weight, written));
  CHECK(written[0] == first.weight[0] && written[WIDTH] == second.bias[0]);
  sy_cell_release(weight.cell);
  CHECK(sample_agrees(engine, &first, 2, 2));
  CHECK_OK(sy_engine_save(engine, "snapshot", NULL));
  if (CHECK_OK(sy_engine_load(context, "snapshot", true, &loaded))) CHECK(sample_agrees(loaded, &first, 2, 2));
  CHECK(unlink("snapshot") == 0);
  sy_engine_destroy(loaded);
  sy_engine_destroy(engine);
}

static void a_loaded_file_can_be_saved_over(void) {
  save_sample(&first, "model");
  CHECK(chmod("model", 0640) == 0 && symlink("model", "link") == 0);
  sy_engine *old = NULL, *again = NULL;
  if (!CHECK_OK(sy_engine_load(context, "model", true, &old))) return;
  sy_memory before, after;
  sy_device_memory(device, &before);
  CHECK(sample_agrees(old, &first, 2, 5));
  sy_device_memory(device, &after);
  CHECK(after.allocated == before.allocated); // both plugins use the weights in place
  save_sample(&second, "model");
  CHECK(sample_agrees(old, &first, 2, 5));
  CHECK_OK(sy_engine_save(old, "link", "{\"other\": \"metadata\"}"));
  if (CHECK_OK(sy_engine_load(context, "model", true, &again))) {
    CHECK_OK(sy_engine_verify(again));
    CHECK(sample_agrees(again, &first, 2, 5) && strstr(sy_engine_describe(again)->metadata, "other"));
  }
  struct stat status;
  CHECK(stat("model", &status) == 0 && (status.st_mode & 0777) == 0640);
  CHECK_ERROR(sy_engine_save(old, ".", NULL), SY_INVALID, "not a regular file");
  CHECK_ERROR(sy_engine_save(old, "no/where", NULL), SY_NOT_FOUND, "cannot save no/where");
  CHECK(unlink("model") == 0 && unlink("link") == 0);
  sy_engine_destroy(old);
  sy_engine_destroy(again);
}

static void die(int signal) {
  (void)signal;
  (void)raise(SIGKILL);
}

// A limit on the size of files stands for a full disk, and says when to kill. The folder is checked for litter at the
// end.
static void a_failed_save_leaves_the_old_file(void) {
  save_sample(&first, "model");
  sy_engine *newer = create_sample(&second), *loaded = NULL;
  for (int killed = 0; killed < 2; killed++) {
    pid_t child = fork();
    if (child == 0) {
      (void)signal(SIGXFSZ, killed ? die : SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &(struct rlimit){3000, 3000});
      sy_error *error = sy_engine_save(newer, "model", NULL);
      _exit(error && strstr(sy_error_message(error), "File too large") ? 0 : 1);
    }
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && (killed ? WTERMSIG(status) == SIGKILL : status == 0));
  }
  if (CHECK_OK(sy_engine_load(context, "model", true, &loaded))) CHECK(sample_agrees(loaded, &first, 1, 2));
  CHECK(unlink("model") == 0);
  sy_engine_destroy(loaded);
  sy_engine_destroy(newer);
}

static sy_error *load_and_verify(const unsigned char *bytes, size_t size) {
  write_file("copy", bytes, size);
  sy_engine *engine = NULL;
  sy_error *error = sy_engine_load(context, "copy", true, &engine);
  sy_engine_destroy(engine);
  CHECK(unlink("copy") == 0);
  return error;
}

static void damage_is_found(void) {
  static unsigned char bytes[1 << 14];
  save_sample(&first, "model");
  size_t size = read_file("model", bytes, sizeof bytes);
  CHECK(unlink("model") == 0);
  for (size_t cut = 0; cut < size; cut += cut < 64 ? 1 : 97)
    CHECK_ERROR(load_and_verify(bytes, cut), SY_INVALID, "truncated");
  const struct {
    size_t at;
    sy_code code;
    const char *words;
  } flips[] = {{0, SY_INVALID, "not an engine file"},
               {8, SY_UNIMPLEMENTED, "version 3, which is newer"},
               {31, SY_INVALID, "header is invalid"},
               {300, SY_INVALID, "graph does not match its checksum"},
               {size - 1, SY_INVALID, "weight 'bias' does not match its checksum"}};
  for (int i = 0; i < SY_COUNT(flips); i++) {
    bytes[flips[i].at] ^= 2;
    CHECK_ERROR(load_and_verify(bytes, size), flips[i].code, flips[i].words);
    bytes[flips[i].at] ^= 2;
  }
  CHECK_ERROR(load_and_verify(bytes, size + 1), SY_INVALID, "damaged");
  CHECK_OK(load_and_verify(bytes, size));
}

static void version_1_still_runs(void) {
  sy_engine *engine = NULL;
  if (!CHECK_OK(sy_engine_load(context, TEST_FOLDER "/version-1.engine", true, &engine))) return;
  CHECK_OK(sy_engine_verify(engine));
  CHECK(sy_engine_describe(engine)->version == 1 && sample_agrees(engine, &first, 4, 7));
  sy_engine_destroy(engine);
}

static void cases(void) {
  if (on_host()) {
    RUN(every_op_can_be_played);
    RUN(errors_name_the_input_and_the_range);
    RUN(a_check_goes_on_past_refused_calls);
    RUN(a_failed_save_leaves_the_old_file);
    RUN(damage_is_found);
    RUN(checksums_of_any_length_and_alignment_are_zlibs);
  }
  RUN(each_shape_is_compiled_once);
  RUN(a_refit_is_all_or_nothing);
  RUN(a_weight_on_the_device_is_a_snapshot);
  RUN(a_loaded_file_can_be_saved_over);
  RUN(version_1_still_runs);
}

int main(void) {
  fill_sample(&first, 0);
  fill_sample(&second, 5);
  on_plugins(true, cases);
  return check_summary();
}
