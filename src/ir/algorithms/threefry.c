#include "ir/algorithms/threefry.h"

void sy_threefry(sy_node *const key[2], sy_node *x[2]) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  sy_node *keys[] = {key[0], key[1], sy_xor(sy_xor(key[0], key[1]), sy_like_int(key[0], 0x1BD11BDA))};
  for (int i = 0; i < 2; i++) x[i] = sy_add(x[i], keys[i]);
  for (int round = 0; round < 20; round++) {
    int bits = rotations[round % 8], injection = round / 4 + 1;
    x[0] = sy_add(x[0], x[1]);
    sy_node *left = sy_shift_left(x[1], bits);
    x[1] = sy_xor(sy_or(left, sy_shift_right(x[1], 32 - bits)), x[0]);
    if (round % 4 != 3) continue;
    x[0] = sy_add(x[0], keys[injection % 3]);
    x[1] = sy_add(x[1], sy_plus(keys[(injection + 1) % 3], injection));
  }
}
