// Compiling in the background: the host plugin poses as one of XLA's, and its compiles wait until a test lets them end.
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/pool.h"
#include "ir/algorithms/nodes.h"
#include "runtime/client/background.h"
#include "runtime/client/compile.h"
#include "runtime/client/program.h"
#include "support.h"

static const PJRT_Api *host;
static sy_client *client;
static sy_device *device;
static atomic_int entered, compiling;
static atomic_bool closed, refuses_launches;

static PJRT_Error *platform_name(PJRT_Client_PlatformName_Args *args) {
  args->platform_name = "other";
  args->platform_name_size = strlen(args->platform_name);
  return NULL;
}

// It refuses every program that subtracts. The host plugin's errors are sy_errors.
static PJRT_Error *gated_compile(PJRT_Client_Compile_Args *args) {
  entered++;
  compiling++;
  while (closed) usleep(1000);
  const bool refuses = memmem(args->program->code, args->program->code_size, "subtract", strlen("subtract"));
  PJRT_Error *error =
      refuses ? (PJRT_Error *)sy_errorf(SY_UNIMPLEMENTED, "no subtraction") : host->PJRT_Client_Compile(args);
  compiling--;
  return error;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  if (refuses_launches) return (PJRT_Error *)sy_errorf(SY_EXHAUSTED, "no memory");
  return host->PJRT_LoadedExecutable_Execute(args);
}

static void restart(void) {
  sy_client_destroy(client);
  PJRT_Api *api = reset_stand_in();
  api->PJRT_Client_PlatformName = platform_name;
  api->PJRT_Client_Compile = gated_compile;
  api->PJRT_LoadedExecutable_Execute = execute;
  client = open_client(STAND_IN_PLUGIN);
  device = sy_client_device(client, 0);
  entered = 0;
  closed = true;
}

// x -> x op operand, which may take over x.
static sy_module *build(sy_op op, float operand, sy_dtype dtype) {
  sy_func *func = new_main();
  sy_node *x = sy_parameter(func, &(sy_type){dtype, 1, {4}});
  sy_node *y = sy_binary(op, x, sy_splat(func, dtype, SY_INTS(4), operand));
  sy_func_return(func, 1, &y);
  sy_func_donate(x, 0);
  return func->module;
}

static sy_error *try_compile(sy_program_source source, sy_program **out) {
  source.label = "step";
  sy_error *error = sy_program_compile_verbatim(device, &source, out);
  sy_module_destroy((sy_module *)source.module);
  return error;
}

static sy_program *in_background(sy_op op, float operand) {
  sy_program *program = NULL;
  if (!CHECK_OK(try_compile((sy_program_source){build(op, operand, SY_F32), .in_background = true}, &program))) abort();
  return program;
}

// Takes the program and one user of `x`.
static sy_buffer *apply(sy_program *program, sy_buffer *x) {
  sy_buffer *y = NULL;
  if (!CHECK_OK(sy_program_launch(program, &x, &y))) abort();
  sy_program_release(program);
  sy_buffer_release(x);
  return y;
}

static void programs_compile_side_by_side_and_launch_in_order(void) {
  restart();
  sy_buffer *x = upload_filled(device, 4, 1);
  sy_buffer *kept = apply(in_background(SY_OP_ADD, 2), x);
  x = apply(in_background(SY_OP_MULTIPLY, 5), sy_buffer_share(kept));
  x = apply(in_background(SY_OP_ADD, 2), x);
  sy_marker *marker = NULL;
  CHECK(CHECK_OK(sy_marker_create(device, &marker)) && !sy_marker_passed(marker) && !sy_device_idle(device));
  sy_memory memory;
  sy_device_memory(device, &memory);
  CHECK(memory.allocated == x->bytes + kept->bytes);
  while (entered < sy_min64(2, sy_usable_cpus())) sched_yield();
  closed = false;
  CHECK(is_filled(x, 17) && is_filled(kept, 3) && sy_marker_passed(marker) && entered == 2);
  sy_marker_release(marker);
  sy_buffer_release(x);
  sy_buffer_release(kept);
}

static void a_refusal_is_reported_once_and_stays_with_its_results(void) {
  restart();
  sy_program *refused = in_background(SY_OP_SUBTRACT, 1);
  sy_buffer *lost = apply(sy_program_retain(refused), upload_filled(device, 4, 1)), *none = NULL;
  lost = apply(in_background(SY_OP_ADD, 1), lost);
  sy_buffer *sound = apply(in_background(SY_OP_ADD, 1), upload_filled(device, 4, 1));
  closed = false;
  float elements[4];
  CHECK_ERROR(download(lost, elements), SY_UNIMPLEMENTED, "compiling step: no subtraction");
  CHECK(CHECK_OK(sy_device_synchronize(device)) && is_filled(sound, 2) && sy_program_failed(refused));
  CHECK_ERROR(download(lost, elements), SY_FAILED_PRECONDITION, "no subtraction");
  CHECK_ERROR(sy_program_launch(refused, &sound, &none), SY_UNIMPLEMENTED, "no subtraction");
  sy_program *add = in_background(SY_OP_ADD, 1);
  CHECK_OK(sy_program_await(add, NULL));
  CHECK_ERROR(sy_program_launch(add, &lost, &none), SY_FAILED_PRECONDITION, "no subtraction");
  sy_program_release(add);
  sy_program_release(refused);
  sy_buffer_release(lost);
  sy_buffer_release(sound);
}

static void a_held_launch_that_finds_no_memory_fails_without_hanging(void) {
  restart();
  sy_buffer *x = apply(in_background(SY_OP_ADD, 1), upload_filled(device, 4, 1));
  x = apply(in_background(SY_OP_ADD, 2), x);
  refuses_launches = true;
  closed = false;
  CHECK_ERROR(sy_device_synchronize(device), SY_EXHAUSTED, "step: no memory");
  refuses_launches = false;
  sy_buffer_release(x);
}

static void a_refused_kernel_gives_way_to_the_plain_program(void) {
  restart();
  sy_module *plain = build(SY_OP_ADD, -1, SY_F32);
  const int64_t before = sy_counter_value(SY_COUNT_ATTENTION_FALLBACKS);
  sy_program *program = NULL;
  CHECK_OK(try_compile((sy_program_source){build(SY_OP_SUBTRACT, 1, SY_F32), .in_background = true, .plain = plain,
                                           .kernel = "a kernel", .kernel_calls = 2},
                       &program));
  sy_module_destroy(plain);
  sy_buffer *x = apply(program, upload_filled(device, 4, 5));
  closed = false;
  CHECK(is_filled(x, 4) && sy_counter_value(SY_COUNT_ATTENTION_FALLBACKS) == before + 2);
  sy_buffer_release(x);
}

static void what_may_fail_is_compiled_at_once(void) {
  restart();
  closed = false;
  sy_program *none = NULL;
  CHECK_ERROR(try_compile((sy_program_source){build(SY_OP_SUBTRACT, 1, SY_C64), .in_background = true}, &none),
              SY_UNIMPLEMENTED, "no subtraction");
  sy_device_cap_memory(device, 1 << 20);
  CHECK_ERROR(try_compile((sy_program_source){build(SY_OP_SUBTRACT, 1, SY_F32), .in_background = true}, &none),
              SY_UNIMPLEMENTED, "no subtraction");
}

static void *open_soon(void *unused) {
  usleep(50000);
  closed = false;
  return unused;
}

static void a_cap_spares_the_launches_before_it(void) {
  restart();
  sy_buffer *x = upload_filled(device, 4, 1);
  sy_buffer *y = apply(in_background(SY_OP_ADD, 1), sy_buffer_share(x));
  pthread_t opener;
  if (pthread_create(&opener, NULL, open_soon, NULL) != 0) abort();
  sy_device_cap_memory(device, 1);
  CHECK(is_filled(y, 2) && pthread_join(opener, NULL) == 0);
  sy_buffer_release(x);
  sy_buffer_release(y);
}

static bool always(void) { return true; }

static void an_interrupted_compile_goes_on_and_serves_the_next_try(void) {
  restart();
  pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&held);
  sy_program *program = NULL;
  sy_set_interrupt_check(always);
  CHECK_ERROR(try_compile((sy_program_source){build(SY_OP_ADD, 1, SY_F32), .held = &held}, &program), SY_CANCELLED,
              "interrupted while compiling step");
  sy_buffer *x = apply(in_background(SY_OP_ADD, 1), upload_filled(device, 4, 1));
  CHECK_ERROR(sy_device_synchronize(device), SY_CANCELLED, "interrupted");
  sy_set_interrupt_check(NULL);
  closed = false;
  CHECK(is_filled(x, 2) && entered == 1);
  CHECK(pthread_mutex_unlock(&held) == 0);
  sy_buffer_release(x);
}

static void the_caller_waits_once_the_backlog_is_long(void) {
  restart();
  sy_buffer *x = upload_filled(device, 4, 0);
  sy_program *add = in_background(SY_OP_ADD, 1);
  sy_set_interrupt_check(always);
  sy_error *error = NULL;
  int count = 0;
  for (; count < 100000 && !(error = sy_device_pace(device)); count++) x = apply(sy_program_retain(add), x);
  CHECK_ERROR(error, SY_CANCELLED, "interrupted");
  sy_set_interrupt_check(NULL);
  closed = false;
  CHECK(count > 1000 && is_filled(x, (float)count));
  sy_program_release(add);
  sy_buffer_release(x);
}

static bool exits_cleanly(void (*body)(void)) {
  (void)fflush(NULL);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    body();
    exit(0);
  }
  int status = 1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void fail_under_a_compile(void) { _exit(compiling != 0 || entered > sy_usable_cpus()); }

static void *open_at_exit(void *unused) {
  while (!sy_background_is_stopping()) usleep(1000);
  closed = false;
  return unused;
}

// The handler is the newest, like the destructor of an object that a compile has just made.
static void leave_work_behind(void) {
  restart();
  sy_buffer *x = upload_filled(device, 4, 0);
  for (int i = 1; i <= sy_usable_cpus() + 3; i++) x = apply(in_background(SY_OP_ADD, (float)i), x);
  while (!entered) sched_yield();
  pthread_t opener;
  if (pthread_create(&opener, NULL, open_at_exit, NULL) != 0 || atexit(fail_under_a_compile) != 0) _exit(1);
  pthread_detach(opener);
}

static void exit_waits_only_for_the_compiles_that_have_begun(void) { CHECK(exits_cleanly(leave_work_behind)); }

static void find_the_device_gone(void) { _exit(sy_device_synchronize(device) == NULL); }
static void do_nothing(void) {}

static void a_forked_child_waits_for_none_of_them(void) {
  restart();
  sy_buffer *x = apply(in_background(SY_OP_ADD, 1), upload_filled(device, 4, 1));
  while (!entered) sched_yield();
  CHECK(exits_cleanly(find_the_device_gone) && exits_cleanly(do_nothing));
  closed = false;
  CHECK(is_filled(x, 2));
  sy_buffer_release(x);
}

int main(void) {
  host = host_api();
  RUN(exit_waits_only_for_the_compiles_that_have_begun);
  RUN(programs_compile_side_by_side_and_launch_in_order);
  RUN(a_refusal_is_reported_once_and_stays_with_its_results);
  RUN(a_held_launch_that_finds_no_memory_fails_without_hanging);
  RUN(a_refused_kernel_gives_way_to_the_plain_program);
  RUN(what_may_fail_is_compiled_at_once);
  RUN(a_cap_spares_the_launches_before_it);
  RUN(an_interrupted_compile_goes_on_and_serves_the_next_try);
  RUN(the_caller_waits_once_the_backlog_is_long);
  RUN(a_forked_child_waits_for_none_of_them);
  sy_client_destroy(client);
  return check_summary();
}
