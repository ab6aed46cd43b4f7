// Loads a PJRT plugin and calls it. The runtime is built against API 0.81, and takes any later version and those back
// to 0.29, provided that they have the functions that it calls. It reads no function past the end of a plugin's table.
#pragma once

#include "base/error.h"
#include "base/pjrt.h"
#include "runtime/discovery/plugin.h"

// Loads and initializes the library, and checks that it has every function that the runtime cannot do without.
sy_error *sy_api_load(const sy_search *search, const sy_plugin *plugin, const PJRT_Api **out);
const PJRT_Extension_Base *sy_api_extension(const PJRT_Api *api, PJRT_Extension_Type type, size_t bytes);
sy_error *sy_api_error(const PJRT_Api *api, PJRT_Error *error); // consumes the plugin's error

static inline sy_error *sy_api_check(const PJRT_Api *api, PJRT_Error *error) {
  return error ? sy_api_error(api, error) : NULL;
}

// The table of an older plugin ends sooner.
#define SY_API_HAS(api, name) ((api)->struct_size >= offsetof(PJRT_Api, name) + sizeof((api)->name) && (api)->name)
#define SY_ARGS(name, ...) ((name##_Args){.struct_size = name##_Args_STRUCT_SIZE, __VA_ARGS__})
// Points to a struct that later versions of PJRT have extended, in the enclosing block. Plugins refuse a struct that is
// shorter than their own but accept a longer one, and zero is the default of every added field. So zeros follow the
// fields that we know, and the size counts them.
enum { SY_PADDING_BYTES = 256 };
#define SY_PADDED(type, ...)                                                   \
  (&(struct {                                                                  \
      type known;                                                              \
      char padding[SY_PADDING_BYTES];                                          \
    }){.known = {.struct_size = sizeof(type) + SY_PADDING_BYTES, __VA_ARGS__}} \
        .known)
#define SY_CALL(api, name, args) sy_api_check((api), (api)->name(args))
// For a function that gives nothing back, with the fields of its arguments.
#define SY_DO(api, name, ...) SY_CALL(api, name, &SY_ARGS(name, __VA_ARGS__))

// A NULL event is one that has succeeded.
bool sy_event_ready(const PJRT_Api *api, PJRT_Event *event);
sy_error *sy_event_finish(const PJRT_Api *api, PJRT_Event *event); // waits for it and destroys it
