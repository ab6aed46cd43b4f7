// The disk cache's settings, keys and faults, on XLA's CPU plugin with some of its functions replaced.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/system/files.h"
#include "support.h"

static char scratch[SY_PATH_BYTES]; // the current folder, and the root of a made-up machine
static const char plugin[] = "./plugin.so";
static PJRT_Api *api;

static void set_path(const char *variable, const char *name) {
  char path[SY_PATH_BYTES];
  CHECK(sy_format_path(path, "%s/%s", scratch, name) && setenv(variable, path, 1) == 0);
}

static void start(const char *folder) {
  *api = *plugin_api(XLA_CPU_PLUGIN);
  set_path("SYSTOLIC_CACHE", folder);
}

// Runs a program that donates an argument on a new client, and says whether it came from the disk.
static bool loads_on(const char *name, int64_t count) {
  int64_t compiles = sy_counter_value(SY_COUNT_COMPILES), hits = sy_counter_value(SY_COUNT_DISK_HITS);
  sy_client *client = NULL;
  setenv("SYSTOLIC_PLUGIN", name, 1);
  if (!CHECK_OK(sy_client_create(&(sy_search){.host_library = HOST_PLUGIN, .root = scratch}, &client))) abort();
  sy_device *device = sy_client_device(client, 0);
  sy_program *add = compile_add(device, count, true);
  sy_buffer *buffers[3] = {upload_filled(device, count, 1), upload_filled(device, count, 2)};
  CHECK(CHECK_OK(sy_program_launch(add, buffers, &buffers[2])) && is_filled(buffers[2], 3));
  for (int i = 0; i < SY_COUNT(buffers); i++) sy_buffer_release(buffers[i]);
  sy_program_release(add);
  sy_client_destroy(client);
  hits = sy_counter_value(SY_COUNT_DISK_HITS) - hits;
  CHECK(hits + sy_counter_value(SY_COUNT_COMPILES) - compiles == 1);
  return hits;
}

static bool loads(void) { return loads_on(plugin, 4); }

static void check_new_key(void) {
  CHECK(!loads());
  CHECK(loads());
}

static PJRT_Error *other_version(PJRT_Client_PlatformVersion_Args *args) {
  return host_api()->PJRT_Client_PlatformVersion(args);
}

static PJRT_Error *other_kind(PJRT_DeviceDescription_Kind_Args *args) {
  args->device_kind = "other";
  args->device_kind_size = strlen(args->device_kind);
  return NULL;
}

static void the_key_has_all_that_changes_the_code(void) {
  start("keys");
  check_new_key();
  CHECK(!loads_on(plugin, 5));
  setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false", 1);
  check_new_key();
  setenv("LIBTPU_INIT_ARGS", "--flag", 1);
  check_new_key();
  write_text("proc/cpuinfo", "cpu MHz\t: 2\nflags\t: sse\n");
  CHECK(loads());
  write_text("proc/cpuinfo", "cpu MHz\t: 2\nflags\t: sse avx\n");
  check_new_key();
  api->PJRT_Client_PlatformVersion = other_version;
  check_new_key();
  api->PJRT_DeviceDescription_Kind = other_kind;
  check_new_key();
  CHECK(utimensat(AT_FDCWD, plugin, (struct timespec[]){{1, 0}, {1, 0}}, 0) == 0);
  check_new_key();
}

static void the_variables_choose_the_folder(void) {
  start("unused");
  setenv("SYSTOLIC_CACHE", "off", 1);
  CHECK(!loads() && access("off", F_OK) != 0 && access("home", F_OK) != 0);
  setenv("SYSTOLIC_CACHE", "relative", 1);
  CHECK(!loads() && count_entries("relative/executables", NULL) == 1);
  unsetenv("SYSTOLIC_CACHE");
  CHECK(!loads() && count_entries("home/.cache/systolic/executables", NULL) == 1);
  set_path("XDG_CACHE_HOME", "xdg");
  CHECK(!loads() && count_entries("xdg/systolic/executables", NULL) == 1);
}

static void the_size_is_checked_and_kept_to(void) {
  static const char *const malformed[] = {"big", "-1", "1.5G", "2GB", "G", "99999999999T", "99999999999999999999"};
  start("sized");
  for (int i = 0; i < SY_COUNT(malformed); i++) {
    setenv("SYSTOLIC_CACHE_SIZE", malformed[i], 1);
    CHECK_ERROR(try_client(plugin, &(sy_client *){NULL}), SY_INVALID, "SYSTOLIC_CACHE_SIZE=");
  }
  setenv("SYSTOLIC_CACHE_SIZE", "1K", 1);
  CHECK(!loads() && access("sized", F_OK) != 0);
  setenv("SYSTOLIC_CACHE_SIZE", "1m", 1);
  check_new_key();
  setenv("SYSTOLIC_CACHE_SIZE", "0", 1);
  CHECK(!loads());
  unsetenv("SYSTOLIC_CACHE_SIZE");
}

static void a_plugin_that_cannot_serialize_leaves_no_trace(void) {
  start("none");
  CHECK(!loads_on("host", 4) && !loads_on(HOST_PLUGIN, 4));
  api->PJRT_Executable_Serialize = NULL;
  CHECK(!loads() && access("none", F_OK) != 0);
}

static PJRT_Error *load_nonsense(PJRT_Executable_DeserializeAndLoad_Args *args) {
  args->serialized_executable = "nonsense";
  args->serialized_executable_size = strlen(args->serialized_executable);
  return plugin_api(XLA_CPU_PLUGIN)->PJRT_Executable_DeserializeAndLoad(args);
}

static void cause_faults(void) {
  char entry[SY_PATH_BYTES];
  start("faults");
  CHECK(!loads() && count_entries("faults/executables", entry) == 1);
  write_text(entry, "not an entry");
  check_new_key();
  // A folder in the ledger's place stops even root from writing.
  CHECK(unlink("faults/executables/ledger.systolic") == 0 && mkdir("faults/executables/ledger.systolic", 0700) == 0);
  CHECK(loads() && !loads_on(plugin, 5) && count_entries("faults/executables", NULL) == 1);
  api->PJRT_Executable_DeserializeAndLoad = load_nonsense;
  CHECK(!loads());
  start("proc/cpuinfo/under-a-file");
  CHECK(!loads());
  start("unknown-processor");
  write_text("proc/cpuinfo", "");
  CHECK(!loads() && access("unknown-processor", F_OK) != 0);
}

// It comes last, and so also shows that nothing before it has warned.
static void faults_cost_a_compile_and_one_warning(void) {
  int saved = dup(STDERR_FILENO), log = open("log", O_RDWR | O_CREAT, 0600), before = check_failures;
  if (saved < 0 || log < 0 || dup2(log, STDERR_FILENO) < 0) abort();
  cause_faults();
  static char said[1 << 16];
  CHECK(dup2(saved, STDERR_FILENO) >= 0 && pread(log, said, sizeof said - 1, 0) > 0);
  const char *warning = strstr(said, "systolic: disk cache");
  CHECK(warning && strstr(warning, "is damaged") && !strstr(warning + 1, "systolic: disk cache"));
  if (check_failures != before) (void)fputs(said, stderr);
  close(saved);
  close(log);
}

// The test changes the plugin's file, so it needs one of its own.
static void copy_plugin(void) {
  int from = open(STAND_IN_PLUGIN, O_RDONLY), to = open(plugin, O_WRONLY | O_CREAT, 0700);
  if (from < 0 || to < 0) abort();
  while (sendfile(to, from, NULL, 1 << 20) > 0) continue;
  close(from);
  close(to);
  api = (PJRT_Api *)plugin_api(plugin);
}

int main(void) {
  make_scratch_folder(scratch);
  if (chdir(scratch) != 0 || !getcwd(scratch, sizeof scratch) || mkdir("proc", 0700) != 0) abort();
  write_text("proc/cpuinfo", "cpu MHz\t: 1\nflags\t: sse\n");
  set_path("HOME", "home");
  unsetenv("XDG_CACHE_HOME");
  unsetenv("XLA_FLAGS");
  unsetenv("LIBTPU_INIT_ARGS");
  copy_plugin();
  RUN(the_key_has_all_that_changes_the_code);
  RUN(the_variables_choose_the_folder);
  RUN(the_size_is_checked_and_kept_to);
  RUN(a_plugin_that_cannot_serialize_leaves_no_trace);
  RUN(faults_cost_a_compile_and_one_warning);
  remove_folder(scratch);
  return check_summary();
}
