#include "runtime/client/compilers.h"

#include "base/clock.h"
#include "base/pool.h"
#include "runtime/client/background.h"
#include "runtime/client/program.h"
#include "runtime/client/wait.h"

// Takes the reference that sy_compilers_add made.
static void finish(sy_program *program, sy_error *error) {
  program->failure = error;
  sy_background_lock();
  program->state = error ? SY_PROGRAM_FAILED : SY_PROGRAM_READY;
  program->device->compilers.unfinished--;
  sy_background_unlock();
  sy_program_release(program);
}

// A thread that gets no program is no longer counted, and must not touch the device again.
static sy_program *take(sy_compilers *compilers) {
  sy_background_lock();
  sy_program *program = compilers->first;
  if (program) compilers->first = program->next_to_compile;
  if (!program) compilers->threads--;
  sy_background_unlock();
  return program;
}

static void work(void *compilers) {
  for (sy_program *program; (program = take(compilers));)
    finish(program, sy_background_is_stopping() ? sy_client_gone() : sy_program_build(program));
}

void sy_compilers_add(sy_program *program) {
  sy_compilers *compilers = &program->device->compilers;
  const int64_t most = sy_min64(program->device->client->target.compile_threads, sy_usable_cpus());
  sy_program_retain(program);
  sy_background_lock();
  compilers->unfinished++;
  if (compilers->threads < most && sy_background_start("systolic-xla", work, compilers)) compilers->threads++;
  const bool queued = compilers->threads > 0;
  if (queued) {
    *(compilers->first ? &compilers->last->next_to_compile : &compilers->first) = program;
    compilers->last = program;
  }
  sy_background_unlock();
  if (queued) return;
  sy_count_compiling(1);
  finish(program, sy_program_build(program));
  sy_count_compiling(-1);
}

void sy_compilers_join(sy_device *device) {
  sy_background_lock();
  while (device->compilers.threads) sy_background_wait(SY_SECOND);
  sy_background_unlock();
}

sy_error *sy_program_await(sy_program *program, pthread_mutex_t *held) {
  if (held) pthread_mutex_unlock(held);
  bool interrupted = false;
  while (program->state == SY_PROGRAM_COMPILING && !interrupted) {
    sy_background_lock();
    if (program->state == SY_PROGRAM_COMPILING) sy_background_wait(SY_INTERRUPT_INTERVAL);
    sy_background_leave();
    interrupted = held && sy_is_interrupted();
  }
  if (held) pthread_mutex_lock(held);
  if (interrupted) return sy_errorf(SY_CANCELLED, "interrupted while compiling %s", program->label);
  return program->failure ? sy_error_clone(program->failure) : NULL;
}
