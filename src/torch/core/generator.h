// The device's random generator: a seed and a count of draws. The numbers themselves are made on the device.
#pragma once

#include <ATen/core/Generator.h>

namespace systolic {

const at::Generator &default_generator();
at::Generator new_generator();

struct Draw {
  uint64_t seed, number;
};

// Advances the generator, or the default one, and gives the first of those draws.
Draw next_draw(const std::optional<at::Generator> &generator, uint64_t count = 1);
// As next_draw, except that a call which goes into a capture draws nothing until the capture is launched.
Draw draw_for_call(const std::optional<at::Generator> &generator, uint64_t count = 1);

} // namespace systolic
