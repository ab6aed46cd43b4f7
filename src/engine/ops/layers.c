// The layers that PyTorch builds from other ops. Each function here makes the same calls as PyTorch's own does.
#include <math.h>

#include "engine/ops/player.h"

static sy_term play_first(sy_player *p, const sy_term *a) { return sy_item(p, sy_play_other(p, a), 0); }

static sy_term play_layer_norm(sy_player *p, const sy_term *a) {
  return sy_item(p, SY_PLAY(p, "native_layer_norm", a[0], a[1], a[2], a[3], a[4]), 0);
}

static sy_term play_group_norm(sy_player *p, const sy_term *a) {
  sy_ints sizes = sy_term_sizes(&a[0]);
  SY_REQUIRE(p, sizes.n >= 2, "the input must have a batch and channels");
  sy_term n = sy_term_int(sizes.v[0]), c = sy_term_int(sizes.v[1]),
          area = sy_term_int(sy_product(sizes.n - 2, sizes.v + 2));
  return sy_item(p, SY_PLAY(p, "native_group_norm", a[0], a[2], a[3], n, c, area, a[1], a[4]), 0);
}

enum { INPUT, WEIGHT, BIAS, MEAN, VARIANCE, TRAINING, MOMENTUM, EPSILON };

// The running statistics are written only in training.
static sy_term play_native_batch_norm(sy_player *p, const sy_term *a) {
  sy_term mean = a[MEAN], variance = a[VARIANCE];
  if (!sy_whole(&a[TRAINING])) mean.guard = variance.guard = SY_WRITABLE;
  return SY_PLAY(p, "_native_batch_norm_legit", a[INPUT], a[WEIGHT], a[BIAS], mean, variance, a[TRAINING], a[MOMENTUM],
                 a[EPSILON]);
}

static sy_term play_batch_norm(sy_player *p, const sy_term *a) { return sy_item(p, play_native_batch_norm(p, a), 0); }

static sy_term play_batch_norm_without_training(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, "native_batch_norm", a[0], a[1], a[2], a[3], a[4], sy_term_bool(false), a[5], a[6]);
}

static sy_term play_softmax(sy_player *p, const sy_term *a) {
  sy_term x = sy_is_none(&a[2]) ? a[0] : SY_PLAY(p, "to.dtype", a[0], a[2], SY_NONE, sy_term_bool(false));
  return SY_PLAY(p, p->row->other, x, a[1], sy_term_bool(false));
}

static sy_term play_dropout(sy_player *p, const sy_term *a) {
  if (!sy_whole(&a[2]) || sy_real_of(&a[1]) == 0) return a[0];
  if (!p->row->other) return sy_refuse(p, SY_UNIMPLEMENTED, "it is lowered only for evaluation");
  return play_first(p, a);
}

// A single integer stands for the same value in each of `count` dimensions.
static sy_list per_dimension(const sy_term *term, int count) {
  sy_list list = sy_wholes(term);
  return list.n == 1 ? sy_repeated(count, list.v[0]) : list;
}

// The variant is the number of spatial dimensions. The input may lack a batch.
static sy_term convolve(sy_player *p, const sy_term *a, sy_term dilation, bool transposed, sy_term extra,
                        sy_term groups) {
  bool single = a[0].tensor.rank == p->row->variant + 1;
  sy_term x = single ? SY_PLAY(p, "unsqueeze", a[0], sy_term_int(0)) : a[0];
  sy_term y = SY_PLAY(p, "convolution", x, a[1], a[2], a[3], a[4], dilation, sy_term_bool(transposed), extra, groups);
  return single ? SY_PLAY(p, "squeeze.dim", y, sy_term_int(0)) : y;
}

static sy_term play_convolution(sy_player *p, const sy_term *a) {
  return convolve(p, a, a[5], false, sy_term_int(0), a[6]);
}

static sy_term play_transposed_convolution(sy_player *p, const sy_term *a) {
  return convolve(p, a, a[7], true, a[5], a[6]);
}

// If the padding is uneven, the extra element is padded onto the input before the convolution.
static sy_term play_padded_convolution(sy_player *p, const sy_term *a) {
  int count = p->row->variant;
  bool same = strcmp(a[4].text, "same") == 0, uneven = false;
  sy_list dilations = per_dimension(&a[5], count), padding = sy_repeated(count, 0), extra = sy_repeated(2 * count, 0);
  SY_REQUIRE(p, same || strcmp(a[4].text, "valid") == 0, "the padding must be 'same' or 'valid'");
  SY_REQUIRE(p, a[1].tensor.rank == count + 2 && dilations.n == count, "the weight or the dilation has the wrong rank");
  for (int d = 0; same && d < count; d++) {
    int64_t total = 0;
    SY_REQUIRE(p, !__builtin_mul_overflow(dilations.v[d], a[1].tensor.sizes[2 + d] - 1, &total),
               "the dilation is too large");
    padding.v[d] = total / 2;
    extra.v[2 * (count - d) - 1] = total % 2;
    uneven = uneven || total % 2;
  }
  sy_term x = uneven ? SY_PLAY(p, "constant_pad_nd", a[0], sy_term_ints(p, SY_VIEW(extra)), sy_term_int(0)) : a[0];
  return play_convolution(p, (sy_term[]){x, a[1], a[2], a[3], sy_term_ints(p, SY_VIEW(padding)), a[5], a[6]});
}

static sy_term pad_around(sy_player *p, sy_term x, const sy_list *pads) {
  for (int i = 0; i + 1 < pads->n && !p->error; i += 2) {
    SY_REQUIRE(p, pads->v[i] >= 0 && pads->v[i + 1] >= 0, "circular padding is lowered only where it is not negative");
    sy_term dim = sy_term_int(-1 - i / 2);
    sy_term parts[] = {SY_PLAY(p, "narrow", x, dim, sy_term_int(-pads->v[i]), sy_term_int(pads->v[i])), x,
                       SY_PLAY(p, "narrow", x, dim, sy_term_int(0), sy_term_int(pads->v[i + 1]))};
    x = SY_PLAY(p, "cat", sy_term_list(SY_COUNT(parts), parts), dim);
  }
  return x;
}

// The lowerings of the edge modes take any number of dimensions.
static sy_term play_pad(sy_player *p, const sy_term *a) {
  const char *mode = a[2].text;
  if (strcmp(mode, "constant") == 0)
    return SY_PLAY(p, "constant_pad_nd", a[0], a[1], sy_is_none(&a[3]) ? sy_term_int(0) : a[3]);
  if (strcmp(mode, "reflect") == 0) return SY_PLAY(p, "reflection_pad2d", a[0], a[1]);
  if (strcmp(mode, "replicate") == 0) return SY_PLAY(p, "replication_pad2d", a[0], a[1]);
  sy_list pads = sy_wholes(&a[1]);
  SY_REQUIRE(p, strcmp(mode, "circular") == 0 && pads.n >= 2 && pads.n % 2 == 0, "there is no such padding");
  return pad_around(p, a[0], &pads);
}

// The arguments are the input, the sizes, align_corners if the variant says so, and the factors.
static sy_term play_upsample(sy_player *p, const sy_term *a) {
  int place = 2 + p->row->variant;
  sy_ints old = sy_term_sizes(&a[0]);
  const sy_term *factors = &a[place];
  SY_REQUIRE(p, sy_is_none(&a[1]) != sy_is_none(factors), "it takes either sizes or factors");
  sy_term args[SY_MAX_INPUTS] = {a[0], a[1], p->row->variant ? a[2] : SY_NONE};
  if (sy_is_none(factors)) return sy_play_other(p, args);
  SY_REQUIRE(p, factors->count == old.n - 2, "there must be a factor for each spatial dimension");
  sy_list sizes = {0};
  for (int d = 0; d < factors->count; d++) {
    double size = floor((double)old.v[2 + d] * sy_real_of(&factors->items[d]));
    SY_REQUIRE(p, size >= 0 && size < (double)SY_MAX_ELEMENTS, "a factor is out of range");
    sy_push(&sizes, (int64_t)size);
    args[place + d] = factors->items[d];
  }
  args[1] = sy_term_ints(p, SY_VIEW(sizes));
  return sy_play_other(p, args);
}

static sy_term play_square(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, "pow.Tensor_Scalar", a[0], sy_term_int(2));
}

static sy_term play_variance(sy_player *p, const sy_term *a) {
  return SY_PLAY(p, p->row->other, a[0], a[1], sy_term_int(sy_whole(&a[2]) != 0), a[3]);
}

// For the in-place forms whose overloads are not named like those of their functional forms.
static sy_term play_in_place(sy_player *p, const sy_term *a) { return SY_PLAY(p, "copy_", a[0], sy_play_other(p, a)); }

const sy_engine_row sy_layer_rows[] = {
    {"layer_norm",
     "Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, float eps, unused bool cudnn_enable",
     .play = play_layer_norm},
    {"rms_norm", "Tensor input, int[] normalized_shape, Tensor? weight, float? eps", play_first,
     .other = "_fused_rms_norm"},
    {"group_norm", "Tensor input, int num_groups, Tensor? weight, Tensor? bias, float eps, unused bool cudnn_enabled",
     .play = play_group_norm},
    {"native_batch_norm",
     "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, bool training, "
     "float momentum, float eps -> (Tensor, Tensor, Tensor)",
     .play = play_native_batch_norm},
    {"batch_norm",
     "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, bool training, "
     "float momentum, float eps, unused bool cudnn_enabled",
     .play = play_batch_norm},
    {"_native_batch_norm_legit_no_training",
     "Tensor input, Tensor? weight, Tensor? bias, Tensor running_mean, Tensor running_var, float momentum, float eps "
     "-> (Tensor, Tensor, Tensor)",
     .play = play_batch_norm_without_training},
    {"softmax.int", "Tensor self, int dim, ScalarType? dtype", play_softmax, .other = "_softmax"},
    {"log_softmax.int", "Tensor self, int dim, ScalarType? dtype", play_softmax, .other = "_log_softmax"},
    {"dropout", "Tensor input, float p, bool train", play_dropout, .other = "native_dropout"},
    {"feature_dropout alpha_dropout feature_alpha_dropout", "Tensor input, float p, bool train", .play = play_dropout},
    {"conv1d", "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups",
     play_convolution, .variant = 1},
    {"conv2d", "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups",
     play_convolution, .variant = 2},
    {"conv3d", "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups",
     play_convolution, .variant = 3},
    {"conv1d.padding",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, int[] dilation, int groups",
     play_padded_convolution, .variant = 1},
    {"conv2d.padding",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, int[] dilation, int groups",
     play_padded_convolution, .variant = 2},
    {"conv3d.padding",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, str padding, int[] dilation, int groups",
     play_padded_convolution, .variant = 3},
    {"conv_transpose1d",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] output_padding, int groups, "
     "int[] dilation",
     play_transposed_convolution, .variant = 1},
    {"conv_transpose2d.input",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] output_padding, int groups, "
     "int[] dilation",
     play_transposed_convolution, .variant = 2},
    {"conv_transpose3d.input",
     "Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] output_padding, int groups, "
     "int[] dilation",
     play_transposed_convolution, .variant = 3},
    {"pad", "Tensor self, int[] pad, str mode, float? value", .play = play_pad},
    {"upsample_nearest1d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "upsample_nearest1d", false},
    {"upsample_nearest2d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "upsample_nearest2d", false},
    {"upsample_nearest3d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "upsample_nearest3d", false},
    {"_upsample_nearest_exact1d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "_upsample_nearest_exact1d", false},
    {"_upsample_nearest_exact2d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "_upsample_nearest_exact2d", false},
    {"_upsample_nearest_exact3d.vec", "Tensor input, int[]? output_size, float[]? scale_factors", play_upsample,
     "_upsample_nearest_exact3d", false},
    {"upsample_linear1d.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "upsample_linear1d", true},
    {"upsample_bilinear2d.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "upsample_bilinear2d", true},
    {"upsample_trilinear3d.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "upsample_trilinear3d", true},
    {"upsample_bicubic2d.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "upsample_bicubic2d", true},
    {"_upsample_bilinear2d_aa.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "_upsample_bilinear2d_aa", true},
    {"_upsample_bicubic2d_aa.vec", "Tensor input, int[]? output_size, bool align_corners, float[]? scale_factors",
     play_upsample, "_upsample_bicubic2d_aa", true},
    {"max_pool2d", "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode",
     play_first, .other = "max_pool2d_with_indices"},
    {"max_pool3d", "Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, bool ceil_mode",
     play_first, .other = "max_pool3d_with_indices"},
    {"adaptive_avg_pool2d", "Tensor self, int[] output_size", sy_play_other, .other = "_adaptive_avg_pool2d"},
    {"adaptive_avg_pool3d", "Tensor self, int[] output_size", sy_play_other, .other = "_adaptive_avg_pool3d"},
    {"logcumsumexp", "Tensor self, int dim", sy_play_other, .other = "_logcumsumexp"},
    {"square", "Tensor self", .play = play_square},
    {"var.dim", "Tensor self, int[]? dim, bool unbiased, bool keepdim", play_variance, .other = "var.correction"},
    {"std.dim", "Tensor self, int[]? dim, bool unbiased, bool keepdim", play_variance, .other = "std.correction"},
    {"where.Scalar where.ScalarOther where.ScalarSelf", "Tensor condition, Tensor|Scalar self, Tensor|Scalar other",
     sy_play_other, .other = "where.self"},
    {"min.other", "Tensor self, Tensor other", sy_play_other, .other = "minimum"},
    {"max.other", "Tensor self, Tensor other", sy_play_other, .other = "maximum"},
    {"__and__.Tensor __and__.Scalar", "Tensor|Scalar self, Tensor|Scalar other", sy_play_other,
     .other = "bitwise_and.Tensor"},
    {"__or__.Tensor __or__.Scalar", "Tensor|Scalar self, Tensor|Scalar other", sy_play_other,
     .other = "bitwise_or.Tensor"},
    {"__xor__.Tensor __xor__.Scalar", "Tensor|Scalar self, Tensor|Scalar other", sy_play_other,
     .other = "bitwise_xor.Tensor"},
    {"multiply.Tensor multiply.Scalar", "Tensor|Scalar self, Tensor|Scalar other", sy_play_other,
     .other = "mul.Tensor"},
    {"true_divide.Tensor true_divide.Scalar divide.Tensor divide.Scalar", "Tensor|Scalar self, Tensor|Scalar other",
     sy_play_other, .other = "div.Tensor"},
    {"pow_.Scalar", "Tensor! self, Scalar exponent", play_in_place, .other = "pow.Tensor_Scalar"},
    {"pow_.Tensor", "Tensor! self, Tensor exponent", play_in_place, .other = "pow.Tensor_Tensor"},
    {"floor_divide_.Tensor", "Tensor! self, Tensor|Scalar other", play_in_place, .other = "floor_divide"},
    {"clip", "Tensor self, Scalar? min, Scalar? max", sy_play_other, .other = "clamp"},
    {0},
};
