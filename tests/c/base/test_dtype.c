#include <math.h>

#include "base/dtype.h"
#include "check.h"

static double through(sy_dtype dtype, double value) {
  char element[SY_LARGEST_ELEMENT + 1];
  sy_store_double(dtype, value, element + 1);
  return sy_load_double(dtype, element + 1);
}

static int64_t int_through(sy_dtype dtype, int64_t value) {
  char element[SY_LARGEST_ELEMENT + 1];
  sy_store_int(dtype, value, element + 1);
  return sy_load_int(dtype, element + 1);
}

// Walks every pair of neighbours up to the largest finite value.
static void check_rounding(sy_dtype dtype, double smallest, double largest) {
  CHECK(sy_load_double(dtype, &(uint16_t){1}) == smallest);
  double low = 0;
  for (uint16_t bits = 1; low < largest; bits++) {
    double high = sy_load_double(dtype, &bits), middle = (low + high) / 2;
    if (!CHECK(high > low && through(dtype, high) == high && through(dtype, -high) == -high)) return;
    CHECK(through(dtype, middle) == (bits % 2 ? low : high));
    CHECK(through(dtype, nextafter(middle, 0)) == low && through(dtype, nextafter(middle, INFINITY)) == high);
    low = high;
  }
  CHECK(low == largest);
  CHECK(isnan(through(dtype, NAN)) && signbit(through(dtype, -0.0)));
  CHECK(dtype == SY_F8E4M3FN ? isnan(through(dtype, 2 * largest)) : through(dtype, 2 * largest) == INFINITY);
}

static void narrow_floats_round_to_nearest_even(void) {
  check_rounding(SY_F8E4M3FN, 0x1p-9, 448);
  check_rounding(SY_F8E5M2, 0x1p-16, 57344);
  check_rounding(SY_F16, 0x1p-24, 65504);
  check_rounding(SY_BF16, 0x1p-133, 0x1.fep127);
}

static void quick_conversions_agree_with_the_general_one(void) {
  for (uint64_t wide = 0; wide <= UINT32_MAX; wide += 0x1000) {
    for (int nudge = -1; nudge <= 1; nudge++) {
      float value = (float)sy_load_double(SY_F32, &(uint32_t){(uint32_t)wide + (uint32_t)nudge});
      if (isnan(value)) {
        CHECK(isnan(sy_f16_to_f32(sy_f32_to_f16(value))));
        continue;
      }
      uint16_t half;
      sy_store_double(SY_F16, value, &half);
      CHECK(half == sy_f32_to_f16(value));
    }
  }
}

static void floats_saturate_and_integers_wrap(void) {
  CHECK(through(SY_I8, 300) == 127 && through(SY_I8, -300) == -128 && through(SY_I8, -2.9) == -2);
  CHECK(through(SY_U8, -1) == 0 && through(SY_U16, 1e9) == 65535 && through(SY_I32, NAN) == 0);
  CHECK(through(SY_U64, 0x1.8p63) == 0x1.8p63 && through(SY_I64, -INFINITY) == -0x1p63);
  CHECK(sy_load_int(SY_F64, &(double){1e30}) == INT64_MAX);
  CHECK(int_through(SY_I8, 200) == -56 && int_through(SY_U16, -1) == 65535);
  CHECK(int_through(SY_I64, INT64_MIN) == INT64_MIN && int_through(SY_BOOL, 256) == 1 && through(SY_BOOL, 0.1) == 1);
}

static void large_integers_are_rounded_once(void) {
  int64_t base = INT64_C(1) << 60, half_step = INT64_C(1) << 36;
  CHECK(int_through(SY_F32, base + half_step) == base);
  CHECK(int_through(SY_F32, base + half_step + 1) == base + 2 * half_step);
  CHECK(int_through(SY_F32, -base - half_step - 1) == -base - 2 * half_step);
}

static void complex_numbers_get_no_imaginary_part(void) {
  float pair[2] = {7, 7};
  sy_store_double(SY_C64, 1.5, pair);
  CHECK(pair[0] == 1.5F && pair[1] == 0 && through(SY_C128, 0.1) == 0.1);
}

int main(void) {
  RUN(narrow_floats_round_to_nearest_even);
  RUN(quick_conversions_agree_with_the_general_one);
  RUN(floats_saturate_and_integers_wrap);
  RUN(large_integers_are_rounded_once);
  RUN(complex_numbers_get_no_imaginary_part);
  return check_summary();
}
