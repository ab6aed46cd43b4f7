// The runtime's behaviour, on the host plugin and on XLA's.
#include <glob.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/system/files.h"
#include "support.h"

enum { SMALL = 8, LARGE = 1 << 18 }; // elements: a launch that is done at once, and one that is queued

static sy_client *client;
static sy_device *device;

static sy_memory memory(void) {
  sy_memory figures;
  sy_device_memory(device, &figures);
  return figures;
}

static void describes_itself(void) {
  CHECK(*property(device, "platform") && *property(device, "device_kind"));
  CHECK(strncmp(property(device, "api_version"), "0.", 2) == 0);
  if (sy_client_plugin(client)->kind == SY_PLUGIN_HOST)
    CHECK(*property(device, "isa") && *property(device, "threads") > '0');
  CHECK(!sy_client_device(client, -1) && !sy_client_device(client, sy_client_device_count(client)));
}

static void copies_every_type_and_empty_arrays(void) {
  for (sy_dtype dtype = 0; dtype < SY_DTYPE_COUNT; dtype++) {
    char sent[6 * SY_LARGEST_ELEMENT], received[sizeof sent];
    for (int i = 0; i < 6; i++) sy_store_int(dtype, i, &sent[(size_t)i * (size_t)sy_dtype_bytes(dtype)]);
    const sy_type types[] = {{dtype, 2, {2, 3}}, {dtype, 0, {0}}, {dtype, 2, {3, 0}}};
    for (int i = 0; i < SY_COUNT(types); i++) {
      bool empty = !sy_type_count(&types[i]);
      sy_buffer *buffer = upload(device, &types[i], empty ? NULL : sent);
      memset(received, 0xff, sizeof received);
      CHECK_OK(download(buffer, empty ? NULL : received));
      CHECK(buffer->bytes == sy_type_bytes(&types[i]) && memcmp(sent, received, (size_t)buffer->bytes) == 0);
      sy_buffer_release(buffer);
    }
  }
}

static void downloads_in_row_major_order(void) {
  sy_program *program = compile(device, sy_transpose(I32(new_main(), 2, 3), SY_INTS(1, 0)));
  sy_buffer *x = upload(device, &(sy_type){SY_I32, 2, {2, 3}}, (int32_t[]){1, 2, 3, 4, 5, 6}), *y = NULL;
  int32_t got[6] = {0};
  if (CHECK_OK(sy_program_launch(program, &x, &y))) CHECK_OK(download(y, got));
  CHECK(memcmp(got, (int32_t[]){1, 4, 2, 5, 3, 6}, sizeof got) == 0);
  sy_buffer_release(x);
  sy_buffer_release(y);
  sy_program_release(program);
}

static void runs_on_each_device(void) {
  CHECK(sy_client_device_count(client) >= 1);
  sy_buffer *first = upload_filled(device, SMALL, 1);
  for (int i = 1; i < sy_client_device_count(client); i++) {
    sy_device *other = sy_client_device(client, i);
    sy_program *add = compile_add(other, SMALL, false);
    sy_buffer *x = upload_filled(other, SMALL, 2), *sum = NULL;
    CHECK_ERROR(sy_program_launch(add, (sy_buffer *[]){x, first}, &sum), SY_INVALID, "another device");
    CHECK(CHECK_OK(sy_program_launch(add, (sy_buffer *[]){x, x}, &sum)) && is_filled(sum, 4));
    sy_buffer_release(x);
    sy_buffer_release(sum);
    sy_program_release(add);
  }
  sy_buffer_release(first);
}

static void donation_takes_the_buffer_but_spares_its_download(void) {
  static float before[LARGE];
  sy_program *add = compile_add(device, LARGE, true);
  sy_buffer *a = upload_filled(device, LARGE, 1), *b = upload_filled(device, LARGE, 2), *sum = NULL;
  sy_device_reset_peaks(device);
  sy_transfer *transfer = NULL;
  if (!CHECK_OK(sy_buffer_download(a, before, &transfer))) return;
  CHECK(CHECK_OK(sy_program_launch(add, (sy_buffer *[]){a, b}, &sum)) && a->donated && !b->donated);
  sy_program *same = compile_add(device, LARGE, true);
  sy_program_release(add);
  CHECK(CHECK_OK(sy_transfer_finish(transfer)) && before[0] == 1 && before[LARGE - 1] == 1);
  CHECK(is_filled(sum, 3) && is_filled(b, 2) && memory().peak_allocated == 2 * b->bytes);
  CHECK_ERROR(download(a, before), SY_FAILED_PRECONDITION, "donated");
  CHECK_ERROR(sy_program_launch(same, (sy_buffer *[]){a, b}, &sum), SY_FAILED_PRECONDITION, "donated");

  sy_error *error = sy_program_launch(same, (sy_buffer *[]){b, b}, &sum);
  CHECK(error && !b->donated && is_filled(b, 2));
  sy_error_release(error);
  sy_buffer_release(a);
  sy_buffer_release(b);
  sy_buffer_release(sum);
  sy_program_release(same);
}

static void takes_many_arguments(void) {
  enum { COUNT = 200 };
  sy_func *f = new_main();
  sy_node *total = F32(f, 1);
  for (int i = 1; i < COUNT; i++) total = sy_add(total, F32(f, 1));
  sy_program *program = compile(device, total);
  sy_buffer *one = upload_filled(device, 1, 1), *arguments[COUNT], *sum = NULL;
  for (int i = 0; i < COUNT; i++) arguments[i] = one;
  CHECK(CHECK_OK(sy_program_launch(program, arguments, &sum)) && is_filled(sum, COUNT));
  sy_buffer_release(one);
  sy_buffer_release(sum);
  sy_program_release(program);
}

static void refuses_bad_input(void) {
  sy_program *add = compile_add(device, 1, false), *none = NULL;
  sy_buffer *x = upload_filled(device, 1, 1), *bits = upload(device, &(sy_type){SY_I32, 1, {1}}, "abc"), *out = NULL;
  CHECK_ERROR(sy_program_launch(add, (sy_buffer *[]){x, bits}, &out), SY_INVALID, "argument 1 is tensor<1xi32>");
  CHECK_ERROR(sy_program_launch(add, (sy_buffer *[]){NULL, x}, &out), SY_INVALID, "missing");
  CHECK_ERROR(sy_buffer_upload(device, &(sy_type){SY_F32, 1, {-1}}, "", &out), SY_INVALID, "negative");
  CHECK_ERROR(sy_buffer_upload(device, &x->type, NULL, &out), SY_INVALID, "no elements");
  CHECK_ERROR(sy_device_watch(device, bits, SY_INVALID, ""), SY_INVALID, "single bool");
  sy_func *f = new_main();
  sy_unary(SY_OP_NOT, F32(f, 1));
  CHECK_ERROR(sy_program_create(device, f->module, "bad", &none), SY_INVALID, "not(");
  CHECK(!out && !none && is_filled(x, 1));
  sy_module_destroy(f->module);
  sy_buffer_release(x);
  sy_program_release(add);
}

static void shares_live_programs_and_counts(void) {
  int64_t before[SY_COUNTERS];
  for (sy_counter i = 0; i < SY_COUNTERS; i++) before[i] = sy_counter_value(i);
  sy_program *add = compile_add(device, 3, false), *again = compile_add(device, 3, false);
  CHECK(add == again);
  sy_program_release(again);
  sy_buffer *x = upload_filled(device, 3, 1), *sum = NULL;
  CHECK_OK(sy_program_launch(add, (sy_buffer *[]){x, x}, &sum));
  sy_program_release(add);
  sy_buffer_release(x);
  CHECK(is_filled(sum, 2));
  sy_buffer_release(sum);
  for (sy_counter i = 0; i < SY_COUNTERS; i++) {
    bool ours = i == SY_COUNT_COMPILES || i == SY_COUNT_LAUNCHES || i == SY_COUNT_UPLOADS || i == SY_COUNT_DOWNLOADS;
    check_report(sy_counter_value(i) - before[i] == ours, __FILE__, __LINE__, sy_counter_name(i));
  }
  sy_program_release(compile_add(device, 3, false));
  CHECK(sy_counter_value(SY_COUNT_COMPILES) - before[SY_COUNT_COMPILES] == 2);
}

static void dumps_programs(void) {
  char scratch[SY_PATH_BYTES], path[SY_PATH_BYTES];
  make_scratch_folder(scratch);
  sy_func *f = new_main();
  sy_func_return(f, 1, NODES(F32(f, 5)));
  sy_program *program = NULL;
  setenv("SYSTOLIC_DUMP", HOST_PLUGIN "/below-a-file", 1);
  CHECK_ERROR(sy_program_create(device, f->module, "x", &program), SY_FAILED_PRECONDITION, "SYSTOLIC_DUMP");
  CHECK(sy_format_path(path, "%s/new/folder", scratch) && setenv("SYSTOLIC_DUMP", path, 1) == 0);
  CHECK_OK(sy_program_create(device, f->module, "../aten::add", &program));
  unsetenv("SYSTOLIC_DUMP");
  glob_t found = {0};
  CHECK(sy_format_path(path, "%s/new/folder/*-.._aten__add.mlir", scratch) && glob(path, 0, NULL, &found) == 0);
  globfree(&found);
  sy_program_release(program);
  sy_module_destroy(f->module);
  remove_folder(scratch);
}

static void watch(sy_program *any_negative, float value, const char *message) {
  sy_buffer *x = upload_filled(device, LARGE, value), *flag = NULL;
  if (CHECK_OK(sy_program_launch(any_negative, &x, &flag)))
    CHECK_OK(sy_device_watch(device, flag, SY_OUT_OF_RANGE, message));
  sy_buffer_release(x);
}

static void a_raised_flag_fails_the_next_wait_once(void) {
  sy_func *f = new_main();
  sy_node *x = F32(f, LARGE), *negative = sy_compare(SY_LT, x, sy_like(x, 0)),
          *no = sy_splat(f, SY_BOOL, SY_NO_INTS, 0);
  sy_program *program =
      compile(device, sy_reduce(1, &negative, &no, SY_INTS(0), sy_combiner(f->module, SY_OP_OR, SY_BOOL)));
  sy_buffer *other = upload_filled(device, 1, 1);
  watch(program, 1, "quiet");
  CHECK_OK(sy_device_synchronize(device));
  watch(program, -1, "first %s");
  watch(program, -1, "second");
  CHECK_ERROR(sy_device_synchronize(device), SY_OUT_OF_RANGE, "first %s");
  CHECK_OK(sy_device_synchronize(device));
  watch(program, -1, "third");
  CHECK_ERROR(download(other, &(float){0}), SY_OUT_OF_RANGE, "third");
  CHECK(is_filled(other, 1) && sy_device_idle(device));
  sy_buffer_release(other);
  sy_program_release(program);
}

static void *count_up(void *size) {
  enum { STEPS = 100 };
  int64_t count = *(const int64_t *)size;
  sy_program *add = compile_add(device, count, true);
  sy_buffer *total = upload_filled(device, count, 0), *one = upload_filled(device, count, 1);
  for (int step = 1; step <= STEPS; step++) {
    sy_buffer *old = total;
    if (!CHECK_OK(sy_program_launch(add, (sy_buffer *[]){old, one}, &total))) break;
    sy_buffer_release(old);
    if (step % 30 == 0) CHECK_OK(sy_device_synchronize(device));
    if (step % 50 == 0) CHECK(is_filled(total, (float)step));
  }
  sy_buffer_release(total);
  sy_buffer_release(one);
  sy_program_release(add);
  return NULL;
}

static void threads_share_a_device(void) {
  int64_t sizes[] = {SMALL, LARGE, SMALL, LARGE};
  pthread_t threads[SY_COUNT(sizes)];
  for (int i = 0; i < SY_COUNT(sizes); i++) CHECK(pthread_create(&threads[i], NULL, count_up, &sizes[i]) == 0);
  for (int i = 0; i < SY_COUNT(sizes); i++) pthread_join(threads[i], NULL);
  CHECK(CHECK_OK(sy_device_synchronize(device)) && sy_device_idle(device));
}

static void accounts_for_memory(void) {
  CHECK(memory().allocated == 0); // the tests above gave everything back
  sy_device_reset_peaks(device);
  sy_buffer *x = upload_filled(device, LARGE, 1);
  int64_t bytes = x->bytes;
  CHECK(memory().allocated == bytes && memory().reserved >= bytes);
  sy_buffer_release(x);
  sy_client_trim(client);
  sy_memory after = memory();
  CHECK(after.allocated == 0 && after.peak_allocated == bytes && after.reserved < bytes &&
        after.peak_reserved >= bytes);
  sy_device_reset_peaks(device);
  CHECK(memory().peak_allocated == 0 && memory().peak_reserved < bytes);
}

static void a_forked_child_gets_errors(void) {
  sy_program *add = compile_add(device, SMALL, false);
  sy_buffer *x = upload_filled(device, SMALL, 1), *out = NULL;
  float elements[SMALL] = {0};
  pid_t child = fork();
  if (!child) {
    CHECK_ERROR(sy_program_launch(add, (sy_buffer *[]){x, x}, &out), SY_FAILED_PRECONDITION, "forked");
    CHECK_ERROR(sy_buffer_upload(device, &x->type, elements, &out), SY_FAILED_PRECONDITION, "spawn");
    CHECK_ERROR(download(x, elements), SY_FAILED_PRECONDITION, "forked");
    CHECK_ERROR(sy_device_synchronize(device), SY_FAILED_PRECONDITION, "forked");
    sy_client_trim(client);
  }
  CHECK(!child || is_filled(x, 1));
  sy_buffer_release(x);
  sy_program_release(add);
  if (!child) _exit(check_summary());
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static sy_buffer *left_over;

// Registered first, so it runs after the plugins' own destructors.
static void release_at_exit(void) {
  if (!left_over) return;
  CHECK_ERROR(sy_device_synchronize(device), SY_FAILED_PRECONDITION, "exit");
  sy_buffer_release(left_over);
  sy_client_destroy(client);
  if (check_summary()) _exit(1);
}

int main(void) {
  CHECK(atexit(release_at_exit) == 0);
  setenv("SYSTOLIC_CHIPS", "2", 1);
  const char *plugins[] = {"host", "xla-cpu"};
  for (int i = 0; i < SY_COUNT(plugins); i++) {
    sy_client_destroy(client);
    client = open_client(plugins[i]);
    device = sy_client_device(client, 0);
    printf("%s, with %d devices\n", plugins[i], sy_client_device_count(client));
    RUN(describes_itself);
    RUN(copies_every_type_and_empty_arrays);
    RUN(downloads_in_row_major_order);
    RUN(runs_on_each_device);
    RUN(donation_takes_the_buffer_but_spares_its_download);
    RUN(takes_many_arguments);
    RUN(refuses_bad_input);
    RUN(shares_live_programs_and_counts);
    RUN(dumps_programs);
    RUN(a_raised_flag_fails_the_next_wait_once);
    RUN(threads_share_a_device);
    RUN(accounts_for_memory);
    RUN(a_forked_child_gets_errors);
  }
  left_over = upload_filled(device, SMALL, 1);
  return check_summary();
}
