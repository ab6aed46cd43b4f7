// Events. Most stand for the number of a job in the stream, and are ready once that job has ended.
#include <stdlib.h>

#include "host/pjrt/zero_copy.h"

PJRT_Event sy_ready_event, sy_gone_event;

PJRT_Event *sy_event_for(sy_stream *stream, uint64_t job) {
  PJRT_Event *event = sy_stream_completed(stream) < job ? malloc(sizeof *event) : NULL;
  if (!event) {
    sy_stream_wait(stream, job);
    return &sy_ready_event;
  }
  *event = (PJRT_Event){stream, job};
  return event;
}

static bool is_ready(const PJRT_Event *event) {
  if (sy_is_zero_copy_event(event)) return sy_zero_copy_returned(event);
  return !event->stream || sy_stream_completed(event->stream) >= event->job;
}

static sy_error *outcome(const PJRT_Event *event) {
  return event == &sy_gone_event ? sy_errorf(SY_INVALID, "the buffer has been deleted or donated") : NULL;
}

sy_error *sy_host_event_destroy(PJRT_Event_Destroy_Args *args) {
  if (sy_is_zero_copy_event(args->event)) {
    sy_zero_copy_release(args->event);
  } else if (args->event != &sy_ready_event && args->event != &sy_gone_event) {
    free(args->event);
  }
  return NULL;
}

sy_error *sy_host_event_is_ready(PJRT_Event_IsReady_Args *args) {
  args->is_ready = is_ready(args->event);
  return NULL;
}

sy_error *sy_host_event_error(PJRT_Event_Error_Args *args) {
  return is_ready(args->event) ? outcome(args->event)
                               : sy_errorf(SY_FAILED_PRECONDITION, "PJRT_Event_Error: the event is not ready");
}

sy_error *sy_host_event_await(PJRT_Event_Await_Args *args) {
  if (sy_is_zero_copy_event(args->event)) sy_zero_copy_await(args->event);
  if (is_ready(args->event)) return outcome(args->event);
  SY_TRY(sy_stream_enter(args->event->stream));
  sy_stream_wait(args->event->stream, args->event->job);
  sy_stream_leave(args->event->stream);
  return NULL;
}

sy_error *sy_host_event_on_ready(PJRT_Event_OnReady_Args *args) {
  if (sy_is_zero_copy_event(args->event)) return sy_zero_copy_listen(args->event, args->callback, args->user_arg);
  bool ready = is_ready(args->event);
  if (!ready) {
    sy_stream *stream = args->event->stream;
    SY_TRY(sy_stream_enter(stream));
    sy_error *error = sy_stream_listen(stream, args->event->job, args->callback, args->user_arg, &ready);
    sy_stream_leave(stream);
    if (error) return error;
  }
  if (ready) args->callback((PJRT_Error *)outcome(args->event), args->user_arg);
  return NULL;
}
