#include "runtime/client/background.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "runtime/client/wait.h"

enum { STACK_BYTES = 16 << 20 }; // XLA's passes recurse along a graph

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static int running;
static atomic_bool stopping;

void sy_background_lock(void) { pthread_mutex_lock(&lock); }

void sy_background_unlock(void) {
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

void sy_background_leave(void) { pthread_mutex_unlock(&lock); }

void sy_background_wait(int64_t nanoseconds) {
  struct timespec deadline = sy_deadline(nanoseconds);
  pthread_cond_timedwait(&changed, &lock, &deadline);
}

bool sy_background_is_stopping(void) { return stopping; }

// ---- Exit and fork

static void stop(void) {
  sy_background_lock();
  stopping = true;
  while (running) sy_background_wait(SY_SECOND);
  sy_background_unlock();
}

static void stop_with_thread(void *unused) {
  (void)unused;
  stop();
}

// This is glibc's entry for the destructors of C++'s thread_local objects.
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
int __cxa_thread_atexit_impl(void (*destroy)(void *), void *object, void *library) __attribute__((weak));

// A compile constructs static objects as it goes, whose destructors would run before an older atexit handler. Only the
// exiting thread's own destructors are sure to run before them all.
__attribute__((constructor)) static void stop_with_main_thread(void) {
  static bool registered;
  if (gettid() != getpid() || registered || !__cxa_thread_atexit_impl) return;
  registered = __cxa_thread_atexit_impl(stop_with_thread, NULL, &registered) == 0;
}

static void reset_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  running = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }

static void stop_with_any_thread(void) { (void)atexit(stop); }

// ---- Threads

typedef struct task {
  const char *name;
  void (*work)(void *user);
  void *user;
} task;

static void *run(void *argument) {
  task own = *(task *)argument;
  free(argument);
  pthread_setname_np(pthread_self(), own.name);
  sy_ignore_interrupts();
  own.work(own.user);
  sy_background_lock();
  running--;
  sy_background_unlock();
  return NULL;
}

bool sy_background_start(const char *name, void (*work)(void *user), void *user) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (stopping) return false;
  pthread_once(&once, stop_with_any_thread);
  stop_with_main_thread();
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_t thread;
  task *new_task = malloc(sizeof *new_task);
  if (new_task) *new_task = (task){name, work, user};
  const bool started = new_task && pthread_create(&thread, &attributes, run, new_task) == 0;
  pthread_attr_destroy(&attributes);
  if (!started) free(new_task);
  running += started;
  return started;
}
