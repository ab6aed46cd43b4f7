// For the few places where the releases of PyTorch need different code.
#pragma once

#include <torch/headeronly/version.h>

#define SY_TORCH_AT_LEAST(major, minor) (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))
