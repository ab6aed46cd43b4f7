// Plugins that are slow, short of memory, failing or too old: the host plugin with some of its functions replaced.
#include "base/clock.h"
#include "runtime/client/compile.h"
#include "runtime/client/queue.h"
#include "runtime/pjrt/api.h"
#include "support.h"

static const PJRT_Api *host;
static sy_client *client;
static sy_device *device;

// A launch's event is a place in this array. It is not ready until somebody waits for it.
static char events[1 << 15];
static int launched, awaited, failing_event, refusals, trims;
static bool stalled; // not even then
static PJRT_Event_OnReady_Args unanswered;
static PJRT_Error_Code error_code; // its address is the one error

#define FAKE_ERROR ((PJRT_Error *)&error_code)

static bool is_fake(const PJRT_Event *event) { return (uintptr_t)event - (uintptr_t)events < sizeof events; }

static PJRT_Error *fail(PJRT_Error_Code code) {
  error_code = code;
  return FAKE_ERROR;
}

static void error_destroy(PJRT_Error_Destroy_Args *args) {
  if (args->error != FAKE_ERROR) host->PJRT_Error_Destroy(args);
}

static void error_message(PJRT_Error_Message_Args *args) {
  args->message = "injected, with no NUL at the end";
  args->message_size = strlen("injected");
  if (args->error != FAKE_ERROR) host->PJRT_Error_Message(args);
}

static PJRT_Error *error_get_code(PJRT_Error_GetCode_Args *args) {
  args->code = error_code;
  return args->error == FAKE_ERROR ? NULL : host->PJRT_Error_GetCode(args);
}

static PJRT_Error *event_is_ready(PJRT_Event_IsReady_Args *args) {
  args->is_ready = false;
  return is_fake(args->event) ? NULL : host->PJRT_Event_IsReady(args);
}

static PJRT_Error *event_await(PJRT_Event_Await_Args *args) {
  if (!is_fake(args->event)) return host->PJRT_Event_Await(args);
  CHECK((char *)args->event == &events[awaited]);
  return awaited++ == failing_event ? fail(PJRT_Error_Code_DATA_LOSS) : NULL;
}

static PJRT_Error *event_on_ready(PJRT_Event_OnReady_Args *args) {
  if (!is_fake(args->event)) return host->PJRT_Event_OnReady(args);
  if (stalled) {
    unanswered = *args;
  } else {
    args->callback(NULL, args->user_arg);
  }
  return NULL;
}

static PJRT_Error *event_destroy(PJRT_Event_Destroy_Args *args) {
  return is_fake(args->event) ? NULL : host->PJRT_Event_Destroy(args);
}

static bool refuses(void) {
  if (!refusals) return false;
  refusals--;
  return true;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  if (refuses()) return fail(PJRT_Error_Code_RESOURCE_EXHAUSTED);
  PJRT_Error *error = host->PJRT_LoadedExecutable_Execute(args);
  if (error) return error;
  CHECK_OK(sy_event_finish(host, args->device_complete_events[0]));
  args->device_complete_events[0] = (PJRT_Event *)&events[launched++];
  return NULL;
}

static PJRT_Error *from_host(PJRT_Client_BufferFromHostBuffer_Args *args) {
  return refuses() ? fail(PJRT_Error_Code_RESOURCE_EXHAUSTED) : host->PJRT_Client_BufferFromHostBuffer(args);
}

static void trim(PJRT_Client *handle) { trims += handle != NULL; }

static void restart(void) {
  static sy_pjrt_trim_extension extension = {{sizeof extension, SY_PJRT_EXTENSION_TRIM, NULL}, trim};
  sy_client_destroy(client);
  CHECK(awaited == launched);
  launched = awaited = refusals = trims = 0;
  failing_event = -1;
  PJRT_Api *api = reset_stand_in();
  api->extension_start = &extension.base;
  api->PJRT_Error_Destroy = error_destroy;
  api->PJRT_Error_Message = error_message;
  api->PJRT_Error_GetCode = error_get_code;
  api->PJRT_Event_IsReady = event_is_ready;
  api->PJRT_Event_Await = event_await;
  api->PJRT_Event_OnReady = event_on_ready;
  api->PJRT_Event_Destroy = event_destroy;
  api->PJRT_LoadedExecutable_Execute = execute;
  api->PJRT_Client_BufferFromHostBuffer = from_host;
  api->PJRT_Device_MemoryStats = NULL;
  client = open_client(STAND_IN_PLUGIN);
  device = sy_client_device(client, 0);
}

// How many launches are unfinished after `launches` that each give a result of this size.
static int in_flight_after(int launches, int64_t bytes) {
  sy_program *program = compile(device, sy_splat(new_main(), SY_U8, SY_INTS(bytes), 1));
  for (int i = 0; i < launches; i++) {
    sy_buffer *result = NULL;
    CHECK_OK(sy_device_pace(device));
    CHECK_OK(sy_program_launch(program, NULL, &result));
    sy_buffer_release(result);
  }
  sy_program_release(program);
  return launched - awaited;
}

static void queued_work_is_bounded(void) {
  restart();
  CHECK(in_flight_after(10, sy_device_target(device)->queue_bytes / 8 - SY_QUEUE_ENTRY_BYTES) == 8 &&
        !sy_device_idle(device));
  CHECK(CHECK_OK(sy_device_synchronize(device)) && awaited == launched && sy_device_idle(device));
  CHECK(in_flight_after(3, sy_device_target(device)->queue_bytes + 1) == SY_QUEUE_ALWAYS);
  CHECK(in_flight_after(20000, 0) == sy_device_target(device)->queue_bytes / SY_QUEUE_ENTRY_BYTES);
}

static void uploads_count_against_the_bound(void) {
  restart();
  for (int i = 0; i < 4; i++) {
    sy_buffer_release(upload_filled(device, sy_device_target(device)->queue_bytes / 8, 0));
    CHECK(in_flight_after(1, 1) <= SY_QUEUE_ALWAYS);
  }
}

static void a_late_failure_is_reported_once(void) {
  restart();
  failing_event = 1;
  in_flight_after(3, 1);
  CHECK_ERROR(sy_device_synchronize(device), SY_INTERNAL, "injected");
  CHECK_OK(sy_device_synchronize(device));
  failing_event = 3;
  in_flight_after(1, 1);
  sy_buffer *x = upload_filled(device, 1, 1);
  CHECK_ERROR(download(x, &(float){0}), SY_INTERNAL, "injected");
  CHECK(is_filled(x, 1));
  sy_buffer_release(x);
}

static bool always(void) { return true; }

static void an_interrupted_wait_loses_nothing(void) {
  restart();
  failing_event = 0;
  in_flight_after(SY_QUEUE_ALWAYS, sy_device_target(device)->queue_bytes);
  sy_marker *marker = NULL;
  stalled = true;
  sy_set_interrupt_check(always);
  CHECK_ERROR(sy_device_pace(device), SY_CANCELLED, "interrupted");
  CHECK_ERROR(sy_device_synchronize(device), SY_CANCELLED, "interrupted");
  stalled = false;
  CHECK(CHECK_OK(sy_marker_create(device, &marker)) && !sy_marker_passed(marker));
  CHECK_ERROR(sy_marker_synchronize(marker), SY_CANCELLED, "interrupted");
  sy_set_interrupt_check(NULL);
  unanswered.callback(NULL, unanswered.user_arg);
  CHECK_ERROR(sy_marker_synchronize(marker), SY_INTERNAL, "injected");
  CHECK(sy_marker_passed(marker) && awaited == launched);
  sy_marker_release(marker);
}

static void markers_keep_their_order_when_the_plugin_answers_out_of_order(void) {
  restart();
  sy_marker *start = NULL, *end = NULL;
  in_flight_after(1, 1);
  stalled = true;
  CHECK_OK(sy_marker_create(device, &start));
  stalled = false;
  in_flight_after(1, 1);
  CHECK(CHECK_OK(sy_marker_create(device, &end)) && !sy_marker_passed(end));
  while (sy_now() == sy_marker_time(end)) continue;
  unanswered.callback(NULL, unanswered.user_arg);
  CHECK(sy_marker_passed(end) && sy_marker_time(end) == sy_marker_time(start));
  sy_marker_release(start);
  sy_marker_release(end);
}

static void running_out_of_memory_trims_and_tries_once_more(void) {
  restart();
  in_flight_after(3, 1);
  refusals = 1;
  sy_buffer *a = upload_filled(device, 4, 1), *b = upload_filled(device, 4, 2), *sum = NULL;
  CHECK(trims == 1 && awaited == launched);
  sy_program *add = compile_add(device, 4, true);
  refusals = 3;
  CHECK_ERROR(sy_program_launch(add, (sy_buffer *[]){a, b}, &sum), SY_EXHAUSTED, "injected");
  CHECK(trims == 2 && refusals == 1 && !sum && is_filled(a, 1));
  CHECK(CHECK_OK(sy_program_launch(add, (sy_buffer *[]){a, b}, &sum)) && trims == 3 && is_filled(sum, 3));
  sy_buffer_release(a);
  sy_buffer_release(b);
  sy_buffer_release(sum);
  sy_program_release(add);
}

static void an_unfit_plugin_is_refused(void) {
  sy_client *none = NULL;
  reset_stand_in()->pjrt_api_version.major_version = 1;
  CHECK_ERROR(try_client(STAND_IN_PLUGIN, &none), SY_FAILED_PRECONDITION, "has PJRT API 1.");
  reset_stand_in()->pjrt_api_version.minor_version = 3;
  CHECK_ERROR(try_client(STAND_IN_PLUGIN, &none), SY_FAILED_PRECONDITION, "has PJRT API 0.3");
  reset_stand_in()->struct_size = offsetof(PJRT_Api, PJRT_Buffer_ToHostBuffer);
  CHECK_ERROR(try_client(STAND_IN_PLUGIN, &none), SY_FAILED_PRECONDITION, "lacks PJRT_Buffer_ToHostBuffer");
  CHECK_ERROR(try_client(XLA_CPU_FOLDER "/__init__.py", &none), SY_FAILED_PRECONDITION, "cannot open the plugin");
  CHECK(!none);
}

int main(void) {
  host = host_api();
  RUN(an_unfit_plugin_is_refused);
  RUN(queued_work_is_bounded);
  RUN(uploads_count_against_the_bound);
  RUN(a_late_failure_is_reported_once);
  RUN(an_interrupted_wait_loses_nothing);
  RUN(markers_keep_their_order_when_the_plugin_answers_out_of_order);
  RUN(running_out_of_memory_trims_and_tries_once_more);
  sy_client_destroy(client);
  return check_summary();
}
