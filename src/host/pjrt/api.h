// The host plugin, as the PJRT C API.
#pragma once

#include "base/pjrt.h"

const PJRT_Api *sy_host_api(void);
