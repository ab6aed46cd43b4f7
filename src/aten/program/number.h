// Python numbers as elements of a tensor's type.
#pragma once

#include "aten/program/op.h"
#include "aten/tensor/dtypes.h"

// Converts the real or the imaginary part of a number to an element of `dtype` as PyTorch does, and returns its bits.
uint64_t sy_number_bits(const sy_scalar *number, bool imaginary, sy_dtype dtype);

// Refuses a number that the first argument's type cannot hold, if its role is `fill`, `bound` or, for integers,
// `exponent`. A bound or an exponent is exempt if it promotes the result to another type.
sy_error *sy_check_numbers(const sy_call *call);

// A bijection in which every bit of the result depends on every bit of x. It is the finaliser of SplitMix64.
static inline uint64_t sy_mix_bits(uint64_t x) {
  x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
  return x ^ x >> 31;
}

// Returns the key from which one random call draws, given the generator's seed and the number of earlier draws.
sy_scalar sy_random_key(uint64_t seed, uint64_t draw);
