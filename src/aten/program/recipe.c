#include "aten/program/recipe.h"

#include <stdlib.h>

#include "aten/program/number.h"
#include "runtime/client/compile.h"

uint64_t sy_input_bits(const sy_recipe_input *input, const sy_scalar *number) {
  if (input->source != SY_FROM_DIGIT) return sy_number_bits(number, input->source == SY_FROM_IMAGINARY, input->dtype);
  uint64_t bits = 0;
  sy_store_int(input->dtype, (int64_t)((uint64_t)number->integer / input->unit % input->extent), &bits);
  return bits;
}

bool sy_recipe_failed(const sy_recipe *recipe) { return recipe->program && sy_program_failed(recipe->program); }

bool sy_recipe_serves(const sy_recipe *recipe, int count, int64_t *offsets) {
  bool all = true;
  for (int i = 0; i < count; i++) {
    if (recipe->offsets[i] == offsets[i]) continue;
    all = all && recipe->offsets[i] == SY_OFFSET_VARIES;
    offsets[i] = SY_OFFSET_VARIES;
  }
  return all && !sy_recipe_failed(recipe);
}

int64_t sy_recipe_bytes(const sy_recipe *recipe) {
  int64_t own = (int64_t)(sizeof *recipe + sy_arena_bytes(&recipe->arena));
  return own + (recipe->program ? sy_program_bytes(recipe->program) : 0);
}

void sy_recipe_release(sy_recipe *recipe) {
  if (!recipe || --recipe->users > 0) return;
  sy_program_release(recipe->program);
  sy_arena_destroy(&recipe->arena);
  free(recipe);
}
