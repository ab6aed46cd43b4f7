// The signals are caught by a handler. Blocking them would not work, because any other thread could still take them.
#include "runtime/system/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/util.h"

static const int endings[] = {SIGTERM, SIGHUP, SIGINT};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int depth;
static atomic_int deferring; // the id of this process while `depth` is not 0, which tells it from a forked child
static atomic_int pending;

static void end_process(int number) {
  (void)sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  (void)kill(getpid(), number);
}

static void note_signal(int number) {
  pending = number;
  if (deferring != getpid()) end_process(number);
}

static void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (int i = 0; i < SY_COUNT(endings); i++) {
    struct sigaction present;
    if (sigaction(endings[i], NULL, &present) == 0 && present.sa_handler == from)
      (void)sigaction(endings[i], &(struct sigaction){.sa_handler = to, .sa_flags = SA_RESTART}, NULL);
  }
}

static void reset_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  if (depth) replace_handlers(note_signal, SIG_DFL);
  depth = deferring = pending = 0;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, reset_in_child); }

void sy_signals_defer(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
  if (depth++ == 0) {
    deferring = getpid();
    replace_handlers(SIG_DFL, note_signal);
  }
  pthread_mutex_unlock(&lock);
}

bool sy_signals_pending(void) { return pending != 0; }

void sy_signals_resume(void) {
  pthread_mutex_lock(&lock);
  if (--depth == 0) {
    deferring = 0;
    replace_handlers(note_signal, SIG_DFL);
    int number = atomic_exchange(&pending, 0);
    if (number) end_process(number);
  }
  pthread_mutex_unlock(&lock);
}
