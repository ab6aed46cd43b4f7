#include "engine/file/checksum.h"

#include <pthread.h>
#include <string.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_acle.h>
#include <sys/auxv.h>
#endif

// A remainder is a polynomial whose highest bit is the coefficient of x^0. Each method extends one by more bytes.
typedef uint32_t method(uint32_t rest, const unsigned char *at, size_t bytes);

enum { STEP = 16 };

static uint32_t remainders[STEP][256]; // of a byte that has this many zeros after it
static method *fastest;

static uint32_t shifted(uint32_t rest, int bits) {
  while (bits--) rest = rest >> 1 ^ (rest & 1 ? 0xedb88320U : 0);
  return rest;
}

static uint32_t by_tables(uint32_t rest, const unsigned char *at, size_t bytes) {
  for (; bytes >= STEP; bytes -= STEP, at += STEP) {
    uint32_t next = 0;
#pragma GCC unroll 16
    for (int i = STEP - 1; i >= 0; i--)
      next ^= remainders[STEP - 1 - i][i < 4 ? (at[i] ^ rest >> 8 * i) & 0xff : at[i]];
    rest = next;
  }
  for (; bytes; bytes--) rest = rest >> 8 ^ remainders[0][(rest ^ *at++) & 0xff];
  return rest;
}

#if defined(__x86_64__)

enum { LANES = 8, BLOCK = LANES * sizeof(__m128i) };

static __m128i fold_factors;

// Multiplying a block by x^(8 BLOCK), modulo the polynomial, and adding it to the next block keeps the remainder. So
// carry-less products fold the message into its last block, which the tables finish.
__attribute__((target("pclmul"))) static uint32_t by_folding(uint32_t rest, const unsigned char *at, size_t bytes) {
  if (bytes < (size_t)2 * BLOCK) return by_tables(rest, at, bytes);
  __m128i lanes[LANES];
  memcpy(lanes, at, BLOCK);
  lanes[0] ^= _mm_cvtsi32_si128((int)rest);
  const __m128i factors = fold_factors;
  for (at += BLOCK, bytes -= BLOCK; bytes >= BLOCK; at += BLOCK, bytes -= BLOCK) {
#pragma GCC unroll 8
    for (int i = 0; i < LANES; i++) {
      lanes[i] = _mm_clmulepi64_si128(lanes[i], factors, 0x00) ^ _mm_clmulepi64_si128(lanes[i], factors, 0x11) ^
                 _mm_loadu_si128((const __m128i_u *)at + i);
    }
  }
  unsigned char folded[BLOCK];
  memcpy(folded, lanes, BLOCK);
  return by_tables(by_tables(0, folded, BLOCK), at, bytes);
}

// A lane's first half stands 64 bits further from the next block than its second. A 32-bit factor in the low half of a
// word brings x^32 with it, and a product of reflected operands one more x.
static method *choose_method(void) {
  const uint32_t one = 0x80000000U;
  fold_factors = _mm_set_epi64x(shifted(one, 8 * BLOCK - 33), shifted(one, 8 * BLOCK + 64 - 33));
  return __builtin_cpu_supports("pclmul") ? by_folding : by_tables;
}

#elif defined(__aarch64__)

__attribute__((target("+crc"))) static uint32_t by_instruction(uint32_t rest, const unsigned char *at, size_t bytes) {
  for (uint64_t word = 0; bytes >= sizeof word; bytes -= sizeof word, at += sizeof word) {
    memcpy(&word, at, sizeof word);
    rest = __crc32d(rest, word);
  }
  return by_tables(rest, at, bytes);
}

static method *choose_method(void) { return getauxval(AT_HWCAP) & HWCAP_CRC32 ? by_instruction : by_tables; }

#else

static method *choose_method(void) { return by_tables; }

#endif

static void prepare(void) {
  for (uint32_t byte = 0; byte < 256; byte++) {
    uint32_t rest = byte;
    for (int zeros = 0; zeros < STEP; zeros++) remainders[zeros][byte] = rest = shifted(rest, 8);
  }
  fastest = choose_method();
}

uint32_t sy_checksum(uint32_t so_far, const void *data, size_t bytes) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, prepare);
  return ~fastest(~so_far, data, bytes);
}
