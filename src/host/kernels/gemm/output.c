#include "host/kernels/gemm/output.h"

// An epilogue needs lines that are contiguous in the output. Here those are the block's columns, so it is transposed.
static void hand_over_columns(const sy_routines *routines, const sy_epilogue *epilogue, const sy_accumulators *block,
                              int64_t out_step, int worker) {
  enum { LINES = 2 * SY_MOST_LANES, LENGTH = 6 * SY_MOST_LANES };
  _Alignas(SY_CACHE_LINE) float transposed[LINES * LENGTH];
  const sy_block columns = {(const char *)block->values,   SY_F32, block->length, block->lines, SY_FLOAT_BYTES,
                            block->stride * SY_FLOAT_BYTES};
  for (int64_t line = 0; line < columns.rows; line += LINES) {
    for (int64_t start = 0; start < columns.columns; start += LENGTH) {
      const sy_block part = sy_block_part(columns, line, sy_min64(LINES, columns.rows - line), start,
                                          sy_min64(LENGTH, columns.columns - start));
      const int64_t offset = block->offset + line * out_step + start;
      routines->widen(transposed, LENGTH, &part, false);
      epilogue->take(epilogue->context,
                     &(sy_accumulators){transposed, part.rows, part.columns, LENGTH, offset, out_step}, worker);
    }
  }
}

void sy_deliver(const sy_routines *routines, const sy_product_output *to, const sy_accumulators *block,
                int64_t out_step, int worker) {
  const sy_epilogue *epilogue = to->epilogue;
  if (!epilogue) {
    const int64_t bytes = sy_dtype_bytes(to->dtype);
    const sy_block out = {to->data + block->offset * bytes, to->dtype,       block->lines, block->length,
                          block->out_stride * bytes,        out_step * bytes};
    routines->narrow(&out, block->values, block->stride);
  } else if (block->out_stride == 1 && block->lines > 1) {
    hand_over_columns(routines, epilogue, block, out_step, worker);
  } else if (out_step == 1) {
    epilogue->take(epilogue->context, block, worker);
  } else {
    for (int64_t i = 0; i < block->lines; i++) {
      const sy_accumulators singles = {block->values + i * block->stride,     block->length, 1, 1,
                                       block->offset + i * block->out_stride, out_step};
      epilogue->take(epilogue->context, &singles, worker);
    }
  }
}
