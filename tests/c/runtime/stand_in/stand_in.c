// A plugin whose table of functions is filled in by the test that loads it.
#include "base/pjrt.h"

__attribute__((visibility("default"))) PJRT_Api stand_in_api;

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void) { return &stand_in_api; }
