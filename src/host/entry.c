// The one symbol that the plugin's library exports.
#include "host/pjrt/api.h"

__attribute__((visibility("default"))) const PJRT_Api *GetPjrtApi(void) { return sy_host_api(); }
