// Moving boxes of pixels, of any type and layout, to and from f32 with the channels last.
#include "host/kernels/conv/conv.h"

void sy_stage_pixels(const sy_routines *routines, const sy_conv *conv, const char *in, const sy_pixels *box,
                     sy_pixel_grid to) {
  const int64_t bytes = sy_dtype_bytes(conv->dtype), *strides = conv->in_strides;
  const int64_t start = sy_max64(0, -box->columns.start);
  const int64_t end = sy_min64(box->columns.count, (conv->in_sizes[SY_X] >> conv->doubled) - box->columns.start);
  for (int64_t y = box->rows.start; y < box->rows.start + box->rows.count; y++, to.data += to.row) {
    if (box->z < 0 || y < 0 || y >= conv->in_sizes[SY_Y] >> conv->doubled || start >= end) {
      memset(to.data, 0, (size_t)to.row * sizeof(float));
      continue;
    }
    const int64_t offset = box->image * strides[0] + box->channels.start * strides[1] + box->z * strides[2 + SY_Z] +
                           y * strides[2 + SY_Y] + (box->columns.start + start) * strides[2 + SY_X];
    const sy_block line = {in + offset * bytes,       conv->dtype,       end - start, box->channels.count,
                           strides[2 + SY_X] * bytes, strides[1] * bytes};
    routines->widen(to.data + start * to.column, to.column, &line, false);
    if (start) memset(to.data, 0, (size_t)(start * to.column) * sizeof(float));
    if (end < box->columns.count)
      memset(to.data + end * to.column, 0, (size_t)(to.row - end * to.column) * sizeof(float));
  }
}

void sy_stage_bias(const sy_routines *routines, const sy_conv *conv, const char *bias, sy_interval channels,
                   float *to) {
  if (conv->has_bias) {
    const int64_t bytes = sy_dtype_bytes(conv->bias_dtype);
    routines->widen(to, 0, &(sy_block){bias + channels.start * bytes, conv->bias_dtype, 1, channels.count, 0, bytes},
                    false);
  } else {
    memset(to, 0, (size_t)sy_round_up(channels.count, routines->lanes) * sizeof *to);
  }
}

int64_t sy_output_offset(const sy_conv *conv, const sy_pixels *box) {
  const int64_t *strides = conv->out_strides;
  return box->image * strides[0] + box->channels.start * strides[1] + box->z * strides[2 + SY_Z] +
         box->rows.start * strides[2 + SY_Y] + box->columns.start * strides[2 + SY_X];
}

void sy_deliver_pixels(const sy_routines *routines, const sy_conv *conv, const sy_product_output *out,
                       const sy_pixels *box, sy_pixel_grid from, int worker) {
  const int64_t *strides = conv->out_strides;
  sy_accumulators row = {from.data,   box->columns.count,          box->channels.count,
                         from.column, sy_output_offset(conv, box), strides[2 + SY_X]};
  for (int64_t y = 0; y < box->rows.count && row.lines > 0; y++) {
    sy_deliver(routines, out, &row, strides[1], worker);
    row.values += from.row;
    row.offset += strides[2 + SY_Y];
  }
}
