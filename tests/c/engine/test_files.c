// What may happen to an engine's file: while it is loaded, and while it is being written.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "runtime/cache/store.h"
#include "support.h"

static sample_weights first, second;

static int64_t available = INT64_C(1) << 40;
static bool lacks_tmpfile;
static int signal_at_write, signal_at_rename;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,misc-use-internal-linkage): the linker's names
int __real_openat(int folder, const char *name, int flags, mode_t mode);
ssize_t __real_pwrite(int file, const void *data, size_t bytes, off_t offset);
int __real_renameat(int from_folder, const char *from, int to_folder, const char *to);
int64_t __wrap_sy_system_memory_available(void);
__typeof__(__real_openat) __wrap_openat;
__typeof__(__real_pwrite) __wrap_pwrite;
__typeof__(__real_renameat) __wrap_renameat;

int64_t __wrap_sy_system_memory_available(void) { return available; }

int __wrap_openat(int folder, const char *name, int flags, mode_t mode) {
  errno = EOPNOTSUPP;
  return lacks_tmpfile && (flags & O_TMPFILE) == O_TMPFILE ? -1 : __real_openat(folder, name, flags, mode);
}

ssize_t __wrap_pwrite(int file, const void *data, size_t bytes, off_t offset) {
  kill(getpid(), signal_at_write);
  return __real_pwrite(file, data, bytes, offset);
}

int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to) {
  kill(getpid(), signal_at_rename);
  return __real_renameat(from_folder, from, to_folder, to);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,misc-use-internal-linkage)

static int count_files(const char *folder) {
  DIR *entries = opendir(folder);
  if (!entries) return -1;
  int count = -2;
  while (readdir(entries)) count++;
  closedir(entries);
  return count;
}

static bool file_holds(const char *path, const sample_weights *weights) {
  sy_engine *engine = NULL;
  bool agrees = CHECK_OK(sy_engine_load(context, path, true, &engine)) && sample_agrees(engine, weights, 2, 2);
  sy_engine_destroy(engine);
  return agrees;
}

static void a_loaded_engine_outlives_its_file(void) {
  static unsigned char other[1 << 14];
  save_sample(&second, "model");
  size_t size = read_file("model", other, sizeof other);
  for (int way = 0; way < 8; way++) {
    bool truncated = way & 1, run_before = way & 2, verify = way & 4;
    save_sample(&first, "model");
    sy_engine *engine = NULL;
    if (!CHECK_OK(sy_engine_load(context, "model", verify, &engine))) continue;
    CHECK(!run_before || sample_agrees(engine, &first, 2, 2));
    write_file("model", other, truncated ? 0 : size);
    CHECK_OK(sy_engine_save(engine, "again", NULL));
    CHECK(sample_agrees(engine, &first, 2, 2) && file_holds("again", &first));
    CHECK_OK(sy_engine_verify(engine));
    sy_engine_destroy(engine);
  }
  CHECK(unlink("model") == 0 && unlink("again") == 0);
}

static void weights_that_memory_cannot_hold_go_to_a_file_without_a_name(void) {
  available = 1000;
  setenv("TMPDIR", ".", 1);
  a_loaded_engine_outlives_its_file();
  save_sample(&first, "model");
  setenv("TMPDIR", "nowhere", 1);
  sy_engine *engine = NULL;
  CHECK_ERROR(sy_engine_load(context, "model", true, &engine), SY_EXHAUSTED, "nowhere cannot hold");
  CHECK(unlink("model") == 0 && count_files(".") == 0);
  unsetenv("TMPDIR");
  available = INT64_C(1) << 40;
}

static void damage_that_was_let_in_is_not_saved_as_sound(void) {
  static unsigned char bytes[1 << 14];
  save_sample(&first, "model");
  size_t size = read_file("model", bytes, sizeof bytes);
  bytes[size - 1] ^= 1;
  write_file("model", bytes, size);
  sy_engine *engine = NULL;
  CHECK_ERROR(sy_engine_load(context, "model", true, &engine), SY_INVALID, "'bias' does not match its checksum");
  if (CHECK_OK(sy_engine_load(context, "model", false, &engine)))
    CHECK_ERROR(sy_engine_save(engine, "again", NULL), SY_INVALID, "'bias' does not match its checksum");
  sy_engine_destroy(engine);
  CHECK(unlink("model") == 0);
}

// Starts a process that does the work and sends itself these signals, and waits until that ends or stops it.
static pid_t signalled(sy_error *(*work)(void *), void *argument, int at_write, int at_rename, int *status) {
  pid_t child = fork();
  if (child == 0) {
    (void)signal(SIGHUP, SIG_DFL);
    (void)signal(SIGINT, SIG_DFL);
    signal_at_write = at_write;
    signal_at_rename = at_rename;
    _exit(work(argument) != NULL);
  }
  CHECK(waitpid(child, status, WUNTRACED) == child);
  return child;
}

static sy_error *save_as_model(void *engine) { return sy_engine_save(engine, "model", NULL); }

static void a_signal_leaves_one_whole_file(void) {
  const int endings[] = {SIGTERM, SIGHUP, SIGINT, SIGKILL};
  sy_engine *newer = create_sample(&second);
  for (int way = 0; way < 4 * SY_COUNT(endings); way++) {
    int number = endings[way / 4], status = 0;
    bool late = way & 1;
    lacks_tmpfile = way & 2;
    save_sample(&first, "model");
    CHECK(count_files(".") == 1);
    signalled(save_as_model, newer, late ? 0 : number, late ? number : 0, &status);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == number);
    CHECK(count_files(".") == 1 + (number == SIGKILL && (late || lacks_tmpfile)));
    CHECK(file_holds("model", late && number != SIGKILL ? &second : &first));
  }
  lacks_tmpfile = false;
  save_sample(&first, "model");
  CHECK(unlink("model") == 0 && count_files(".") == 0);
  CHECK(signal(SIGTERM, SIG_DFL) == SIG_DFL);
  sy_engine_destroy(newer);
}

static void only_abandoned_drafts_are_swept(void) {
  const char *fresh = ".engine-00000000-1-1.tmp", *stale = ".engine-00000000-1-2.tmp", *own = ".engine-notes.tmp";
  const struct timespec long_ago[2] = {{0}, {0}};
  write_file(fresh, "", 0);
  write_file(stale, "", 0);
  write_file(own, "", 0);
  CHECK(utimensat(AT_FDCWD, stale, long_ago, 0) == 0 && utimensat(AT_FDCWD, own, long_ago, 0) == 0);
  sy_engine *newer = create_sample(&second);
  int status = 0;
  pid_t writer = signalled(save_as_model, newer, 0, SIGSTOP, &status);
  save_sample(&first, "model");
  CHECK(kill(writer, SIGCONT) == 0 && waitpid(writer, &status, 0) == writer && status == 0);
  CHECK(file_holds("model", &second));
  CHECK(unlink("model") == 0 && unlink(fresh) == 0 && unlink(own) == 0 && count_files(".") == 0);
  sy_engine_destroy(newer);
}

static sy_error *write_entry(void *store) { return sy_store_write(store, (sy_bytes){"k", 1}, (sy_bytes){"v", 1}); }

static void the_disk_cache_finishes_its_entry(void) {
  static sy_store store = {.folder = "cache", .limit = 1 << 20};
  int status = 0;
  signalled(write_entry, &store, 0, SIGTERM, &status);
  CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
  char *value = NULL;
  size_t size = 0;
  CHECK_OK(sy_store_read(&store, (sy_bytes){"k", 1}, &value, &size));
  CHECK(value && size == 1 && count_files("cache") == 2); // with the ledger
  free(value);
  glob_t files;
  CHECK(glob("cache/*", 0, NULL, &files) == 0);
  for (size_t i = 0; i < files.gl_pathc; i++) CHECK(unlink(files.gl_pathv[i]) == 0);
  globfree(&files);
  CHECK(rmdir("cache") == 0);
}

static void cases(void) {
  RUN(a_loaded_engine_outlives_its_file);
  RUN(weights_that_memory_cannot_hold_go_to_a_file_without_a_name);
  RUN(damage_that_was_let_in_is_not_saved_as_sound);
  if (sy_client_plugin(client)->kind != SY_PLUGIN_HOST) return;
  RUN(a_signal_leaves_one_whole_file);
  RUN(only_abandoned_drafts_are_swept);
  RUN(the_disk_cache_finishes_its_entry);
}

int main(void) {
  fill_sample(&first, 0);
  fill_sample(&second, 5);
  on_plugins(true, cases);
  return check_summary();
}
