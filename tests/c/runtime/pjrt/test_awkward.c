// The client on a plugin that shares none of a CPU's conveniences; see awkward/awkward.c.
#include <stdlib.h>
#include <unistd.h>

#include "ir/core/collective.h"
#include "ir/core/placement.h"
#include "machine.h"
#include "runtime/discovery/rendezvous.h"
#include "runtime/ranks/group.h"
#include "runtime/replicas/launch.h"
#include "runtime/replicas/metadata.h"

static sy_client *client;
static char said[8192];

static void prepare(const char *inner, const char *age) {
  new_machine();
  setenv("AWKWARD_INNER", inner, 1);
  setenv("AWKWARD_AGE", age, 1);
  setenv("AWKWARD_LOG", place(root, "log"), 1);
  setenv("SYSTOLIC_CHIPS", "4", 1);
}

static void close_and_read_log(void) {
  sy_client_destroy(client);
  client = NULL;
  FILE *log = fopen(place(root, "log"), "r");
  said[log ? fread(said, 1, sizeof said - 1, log) : 0] = 0;
  if (log) (void)fclose(log);
  if (!CHECK(!strstr(said, "fault"))) puts(said);
}

static void transposes(sy_device *device, int64_t rows, int64_t columns) {
  size_t count = (size_t)(rows * columns);
  float *elements = malloc(count * sizeof *elements);
  if (!elements) abort();
  for (size_t i = 0; i < count; i++) elements[i] = (float)i;
  sy_buffer *x = upload(device, &(sy_type){SY_F32, 2, {rows, columns}}, elements), *y = NULL;
  memset(elements, 0, count * sizeof *elements);
  sy_program *program = compile(device, sy_transpose(F32(new_main(), rows, columns), SY_INTS(1, 0)));
  bool right = CHECK_OK(sy_program_launch(program, &x, &y)) && CHECK_OK(download(y, elements));
  for (int64_t i = 0; right && i < rows * columns; i++) right = (int64_t)elements[i] == i % rows * columns + i / rows;
  CHECK(right);
  sy_buffer_release(x);
  sy_buffer_release(y);
  sy_program_release(program);
  free(elements);
}

static void hears_of_a_late_flag(sy_device *device) {
  for (int raised = 0; raised < 2; raised++) {
    sy_buffer *flag = upload(device, &(sy_type){SY_BOOL, 0, {0}}, &(bool){raised});
    CHECK_OK(sy_device_watch(device, flag, SY_OUT_OF_RANGE, "raised"));
    if (!raised) CHECK_OK(sy_device_synchronize(device));
  }
  CHECK_ERROR(sy_device_synchronize(device), SY_OUT_OF_RANGE, "raised");
}

static void gathers_in_the_order_of_replicas(sy_device *device) {
  int64_t ids[4];
  sy_replication three = {.num_replicas = 3, .num_cores_per_replica = 1, .use_tpu = true};
  three.step_marker_location = "STEP_MARK_AT_ENTRY";
  if (!CHECK_OK(sy_replication_devices(client, &three, ids))) return;
  sy_node *x = F32(new_main(), 1);
  sy_module_place(x->func->module, 3, 1, ids);
  sy_program *program = compile(device, sy_all_gather(x, (sy_rows_of_replicas){1, 3, (int64_t[]){0, 1, 2}}, 0));
  sy_buffer *in[3], *out[3] = {0};
  for (int i = 0; i < 3; i++) in[i] = upload_filled(device, 1, (float)i + 1);
  bool ran = CHECK_OK(sy_program_launch_replicas(program, in, out));
  for (int i = 0; i < 3; i++) {
    float all[3];
    CHECK(ran && CHECK_OK(download(out[i], all)) && all[0] == 1 && all[1] == 2 && all[2] == 3);
    sy_buffer_release(in[i]);
    sy_buffer_release(out[i]);
  }
  sy_program_release(program);
}

static void everything_works_on_old_and_new_plugins(void) {
  const char *cases[][3] = {
      {HOST_PLUGIN, "old", "0.29"}, {HOST_PLUGIN, "new", "0.200"}, {XLA_CPU_PLUGIN, "new", "0.200"}};
  for (int i = 0; i < SY_COUNT(cases); i++) {
    prepare(cases[i][0], cases[i][1]);
    client = open_client(AWKWARD_PLUGIN);
    sy_device *device = sy_client_device(client, 1);
    CHECK(sy_chip_id(device) == 83 && strcmp(property(device, "api_version"), cases[i][2]) == 0);
    transposes(device, 3, 5);
    transposes(device, 300, 70);
    hears_of_a_late_flag(device);
    gathers_in_the_order_of_replicas(device);
    sy_memory memory;
    sy_device_memory(device, &memory);
    CHECK(memory.allocated == 0 && memory.peak_reserved >= INT64_C(2) * 300 * 70 * 4 && (memory.limit || i != 1));
    close_and_read_log();
    CHECK(strstr(said, "compile for 83\n") && strstr(said, "compile for 90,83,76\n") && strstr(said, "late upload"));
  }
}

static void libtpu_is_loaded_with_a_ranks_variables(void) {
  prepare(HOST_PLUGIN, "new");
  add_chips("0x006f", 8);
  install("libtpu/libtpu.so", AWKWARD_PLUGIN);
  become_rank(5, 8, 1);
  setenv("SYSTOLIC_PLUGIN", place(packages, "libtpu/libtpu.so"), 1);
  CHECK_OK(sy_client_create(&search, &client));
  close_and_read_log();
  CHECK(strcmp(said,
               "loaded with CLOUD_TPU_TASK_ID=5\nloaded with TPU_VISIBLE_CHIPS=5\n"
               "loaded with TPU_PROCESS_BOUNDS=2,4,1\noption max_inflight_computations int 32\n") == 0);
}

static void a_cuda_rank_is_a_node_with_one_gpu(void) {
  for (int shown_one = 0; shown_one < 2; shown_one++) {
    prepare(HOST_PLUGIN, "new");
    write_text(place(root, "dev/nvidia0"), "");
    install("jax_plugins/xla_cuda13/xla_cuda_plugin.so", AWKWARD_PLUGIN);
    become_rank(1, 2, 1);
    if (shown_one) setenv("CUDA_VISIBLE_DEVICES", "3", 1);
    new_key_store();
    CHECK_OK(sy_rendezvous_put("node0", 5, "\0a", 2));
    CHECK_OK(sy_client_create(&search, &client));
    close_and_read_log();
    CHECK(strstr(said, shown_one ? "visible_devices list 0\n" : "visible_devices list 1\n"));
    CHECK(strstr(said, "option node_id int 1\noption num_nodes int 2\n") && strstr(said, "preallocate bool 0\n"));
    CHECK(strstr(said, "option memory_fraction float 0.95\n"));
    CHECK(strstr(said, "store error 5: no such key\nmet a\nmet 1\n"));
  }
}

static sy_device *pose_as(const char *platform) {
  prepare(HOST_PLUGIN, "new");
  setenv("AWKWARD_PLATFORM", platform, 1);
  client = open_client(AWKWARD_PLUGIN);
  return sy_client_device(client, 0);
}

static void a_tpu_that_refuses_a_flag_is_asked_once(void) {
  sy_device *device = pose_as("tpu");
  setenv("AWKWARD_REFUSES", "xla_tpu_vmem_scavenging_mode", 1);
  transposes(device, 3, 5);
  transposes(device, 5, 3);
  close_and_read_log();
  const char *refusal = strstr(said, "refused");
  CHECK(refusal && !strstr(refusal + 1, "refused"));
  unsetenv("AWKWARD_REFUSES");
  unsetenv("AWKWARD_PLATFORM");
}

static void a_gpu_without_room_for_scratch_donates_nothing(void) {
  sy_device *device = pose_as("cuda");
  for (int fits = 0; fits < 2; fits++) {
    setenv("AWKWARD_SCRATCH", fits ? "4096" : "1000000000000000", 1);
    sy_program *add = compile_add(device, 8, true);
    sy_buffer *arguments[] = {upload_filled(device, 8, 1), upload_filled(device, 8, 2)}, *sum = NULL;
    sy_error *error = sy_program_launch(add, arguments, &sum);
    if (fits) {
      CHECK(CHECK_OK(error) && is_filled(sum, 3) && arguments[0]->donated);
    } else {
      CHECK_ERROR(error, SY_EXHAUSTED, "out of memory");
      CHECK(is_filled(arguments[0], 1));
    }
    for (int i = 0; i < 2; i++) sy_buffer_release(arguments[i]);
    sy_buffer_release(sum);
    sy_program_release(add);
  }
  close_and_read_log();
  unsetenv("AWKWARD_SCRATCH");
  unsetenv("AWKWARD_PLATFORM");
}

static PJRT_Error *create_on_busy_chips(PJRT_Client_Create_Args *args) {
  (void)args;
  return (PJRT_Error *)sy_errorf(SY_UNAVAILABLE, "open(/dev/vfio/2): Device or resource busy");
}

static void busy_chips_are_an_error_that_names_their_holder(void) {
  new_machine();
  add_chips("0x0063", 1);
  install("libtpu/libtpu.so", STAND_IN_PLUGIN);
  reset_stand_in()->PJRT_Client_Create = create_on_busy_chips;
  CHECK(symlink("/dev/vfio/vfio", place(root, "proc/9999998/fd/3")) == 0);
  CHECK_ERROR(sy_client_create(&search, &client), SY_UNAVAILABLE, "busy\nA chip serves one process at a time; `sudo");
  CHECK(symlink("/dev/vfio/2", place(root, "proc/9999999/fd/7")) == 0);
  CHECK_ERROR(sy_client_create(&search, &client), SY_UNAVAILABLE, "is open in process 9999999. End that process");
  CHECK(!client);
}

int main(void) {
  RUN(everything_works_on_old_and_new_plugins);
  RUN(libtpu_is_loaded_with_a_ranks_variables);
  RUN(a_cuda_rank_is_a_node_with_one_gpu);
  RUN(a_tpu_that_refuses_a_flag_is_asked_once);
  RUN(a_gpu_without_room_for_scratch_donates_nothing);
  RUN(busy_chips_are_an_error_that_names_their_holder);
  remove_folder(root);
  return check_summary();
}
