// The folder behind the disk cache: damage, eviction, other processes and kills.
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cache/ledger.h"
#include "runtime/cache/store.h"
#include "runtime/system/files.h"
#include "support.h"

enum { BLOCK = SY_STORE_BLOCK_BYTES, SMALL = 40 };

static char scratch[SY_PATH_BYTES];
static sy_store store;

static void start(int64_t blocks) {
  static int serial;
  store = (sy_store){.limit = blocks * BLOCK, .timeout_ms = 60000};
  CHECK(sy_format_path(store.folder, "%s/%d/store", scratch, serial++));
}

static const char *inside(const char *name) {
  static char path[SY_PATH_BYTES];
  CHECK(sy_format_path(path, "%s/%s", store.folder, name));
  return path;
}

static bool exists(const char *name) { return access(inside(name), F_OK) == 0; }
static sy_bytes key_of(const int *id) { return (sy_bytes){(const char *)id, sizeof *id}; }

static sy_error *put(int id, size_t size) {
  static char value[16 * BLOCK];
  memset(value, id, size);
  return sy_store_write(&store, key_of(&id), (sy_bytes){value, size});
}

static bool has(int id) {
  char *value = NULL;
  size_t size = 0;
  bool found = CHECK_OK(sy_store_read(&store, key_of(&id), &value, &size)) && value;
  if (found) CHECK(size >= SMALL && value[0] == (char)id && value[size - 1] == (char)id);
  free(value);
  return found;
}

static void check_refused(int id, sy_code code, const char *words) {
  char *value = NULL;
  CHECK_ERROR(sy_store_read(&store, key_of(&id), &value, &(size_t){0}), code, words);
  CHECK(!value);
}

static int entries(void) { return count_entries(store.folder, NULL); }

static void values_come_back_from_a_private_folder(void) {
  start(8);
  CHECK(!has(1) && !exists(""));
  mode_t mask = umask(0);
  CHECK(CHECK_OK(put(1, SMALL)) && CHECK_OK(put(2, BLOCK)) && has(1) && has(2) && !has(3) && entries() == 2);
  umask(mask);
  struct stat status;
  CHECK(stat(store.folder, &status) == 0 && (status.st_mode & 0777) == 0700);
  CHECK(CHECK_OK(put(3, (size_t)8 * BLOCK)) && !has(3) && entries() == 2);
  remove_folder(store.folder);
  CHECK(!has(1) && CHECK_OK(put(1, SMALL)) && has(1));
}

static void a_folder_that_others_control_is_not_used(void) {
  start(8);
  CHECK(CHECK_OK(put(1, SMALL)) && chmod(store.folder, 0770) == 0);
  check_refused(1, SY_FAILED_PRECONDITION, "other users");
  CHECK_ERROR(put(2, SMALL), SY_FAILED_PRECONDITION, "other users");
  CHECK(chmod(store.folder, 0755) == 0 && has(1));
  if (geteuid() == 0 && chown(store.folder, 1, 1) == 0) check_refused(1, SY_FAILED_PRECONDITION, "other users");
}

static void damage_to_any_byte_is_noticed(void) {
  char path[SY_PATH_BYTES];
  start(8);
  CHECK(CHECK_OK(put(1, SMALL)) && count_entries(store.folder, path) == 1);
  int file = open(path, O_RDWR);
  if (!CHECK(file >= 0)) return;
  off_t size = lseek(file, 0, SEEK_END);
  for (off_t at = 0; at < size; at++) {
    char byte = 0;
    CHECK(pread(file, &byte, 1, at) == 1 && pwrite(file, &(char){(char)(byte ^ 16)}, 1, at) == 1);
    check_refused(1, SY_INVALID, "damaged");
    CHECK(pwrite(file, &byte, 1, at) == 1 && has(1));
  }
  for (off_t length = size + 1; length >= 0; length--) {
    CHECK(ftruncate(file, length) == 0);
    if (length != size) check_refused(1, SY_INVALID, "damaged");
  }
  close(file);
  CHECK(CHECK_OK(put(1, SMALL)) && has(1));
}

static void a_foreign_file_is_not_taken_for_the_entry(void) {
  char first[SY_PATH_BYTES], second[SY_PATH_BYTES];
  start(8);
  CHECK(CHECK_OK(put(1, SMALL)) && count_entries(store.folder, first) == 1 && unlink(first) == 0);
  CHECK(CHECK_OK(put(2, SMALL)) && count_entries(store.folder, second) == 1 && rename(second, first) == 0);
  check_refused(1, SY_INVALID, "foreign");
  CHECK(unlink(first) == 0 && mkfifo(first, 0600) == 0);
  check_refused(1, SY_INVALID, "foreign");
}

static void the_least_recently_used_go_and_only_ours(void) {
  static const char *const others[] = {"notes.txt", "0123456789abcdef", "0123456789abcdef.systolic.bak", "a.systolic"};
  start(8);
  for (int id = 0; id < 8; id++) CHECK_OK(put(id, SMALL));
  for (int i = 0; i < SY_COUNT(others); i++) write_text(inside(others[i]), "theirs");
  CHECK(entries() == 8 && has(0) && CHECK_OK(put(8, SMALL)));
  CHECK(entries() == 7 && has(0) && !has(1) && !has(2) && has(3) && has(8));
  CHECK(CHECK_OK(put(9, (size_t)7 * BLOCK)) && entries() == 1 && has(9));
  for (int i = 0; i < SY_COUNT(others); i++) CHECK(exists(others[i]));
}

// An entry that is put there by other means is seen only by a listing.
static void the_folder_is_listed_only_when_the_ledger_is_full_or_damaged(void) {
  const char *unseen = "0123456789abcdef.systolic";
  start(8);
  CHECK_OK(put(0, SMALL));
  write_text(inside(unseen), "");
  CHECK(truncate(inside(unseen), (off_t)100 * BLOCK) == 0);
  for (int id = 1; id < 7; id++) CHECK(CHECK_OK(put(id, SMALL)) && exists(unseen));
  write_text(inside("ledger.systolic"), "anything but a total");
  CHECK(CHECK_OK(put(7, SMALL)) && !exists(unseen));
}

static void a_full_disk_or_a_kill_in_mid_write_leaves_no_entry(void) {
  start(8);
  CHECK_OK(put(1, SMALL));
  pid_t child = fork();
  if (!child) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
    (void)signal(SIGXFSZ, SIG_IGN);
    if (!CHECK_ERROR(put(2, BLOCK), SY_FAILED_PRECONDITION, "cannot write") || exists("incoming.systolic")) _exit(1);
    (void)signal(SIGXFSZ, SIG_DFL);
    _exit(!put(2, BLOCK));
  }
  int status = 0;
  CHECK(waitpid(child, &status, 0) == child && WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
  CHECK(exists("incoming.systolic") && has(1) && !has(2));
  CHECK(CHECK_OK(put(3, SMALL)) && !exists("incoming.systolic") && entries() == 2);
}

static void a_stuck_writer_holds_up_no_one_for_long(void) {
  start(8);
  store.timeout_ms = 5;
  CHECK_OK(put(1, SMALL));
  int folder = open(store.folder, O_RDONLY), ledger = -1;
  if (!CHECK(folder >= 0) || !CHECK_OK(sy_ledger_lock(folder, 0, &ledger))) return;
  CHECK_ERROR(put(2, SMALL), SY_FAILED_PRECONDITION, "cannot lock");
  CHECK(has(1));
  sy_ledger_unlock(ledger);
  close(folder);
  CHECK(CHECK_OK(put(2, SMALL)) && has(2));
}

static void processes_share_a_folder_within_its_limit(void) {
  enum { PROCESSES = 4, KEYS = 23 };
  start(32);
  for (int process = 0; process < PROCESSES; process++) {
    if (fork()) continue;
    for (int i = 0; i < 200; i++) {
      int id = i * (process + 1) % KEYS;
      if (!has(id)) CHECK_OK(put(id, (size_t)3 * BLOCK + (size_t)process));
    }
    _exit(check_summary());
  }
  for (int process = 0, status = 0; process < PROCESSES; process++) CHECK(wait(&status) > 0 && status == 0);
  CHECK(entries() >= 7 && entries() <= 8);
}

int main(void) {
  make_scratch_folder(scratch);
  RUN(values_come_back_from_a_private_folder);
  RUN(a_folder_that_others_control_is_not_used);
  RUN(damage_to_any_byte_is_noticed);
  RUN(a_foreign_file_is_not_taken_for_the_entry);
  RUN(the_least_recently_used_go_and_only_ours);
  RUN(the_folder_is_listed_only_when_the_ledger_is_full_or_damaged);
  RUN(a_full_disk_or_a_kill_in_mid_write_leaves_no_entry);
  RUN(a_stuck_writer_holds_up_no_one_for_long);
  RUN(processes_share_a_folder_within_its_limit);
  remove_folder(scratch);
  return check_summary();
}
