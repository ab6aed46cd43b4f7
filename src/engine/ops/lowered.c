// The lowered ops that a graph may call, by the kinds of their arguments. A lowering trusts PyTorch's schema for those,
// and a file is not to be trusted. Gradients are left out, and ops whose result has sizes that only data can tell.
#include "engine/ops/ops.h"

const sy_engine_row sy_lowered_rows[] = {
    {"Li", .names = "cat stack"},
    {"T", .names = "relu sigmoid silu mish hardsigmoid hardswish reciprocal neg abs sign sgn floor ceil round trunc "
                   "frac _conj_physical angle i0 special_modified_bessel_i0 special_i1 special_modified_bessel_i1 "
                   "special_i0e special_i1e special_modified_bessel_k0 special_modified_bessel_k1 "
                   "special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 special_bessel_j0 "
                   "special_bessel_j1 special_bessel_y0 special_bessel_y1 special_spherical_bessel_j0 sqrt rsqrt exp "
                   "expm1 exp2 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf "
                   "erfc erfinv special_erfcx special_log_ndtr special_ndtri lgamma digamma isnan isinf isposinf "
                   "isneginf logical_not bitwise_not _assert_async _linalg_det _linalg_slogdet signbit frexp.Tensor "
                   "geqrf max min any all median nanmedian"},
    {"T-", .names = "_standard_gamma _sample_dirichlet poisson"},
    {"TI", .names =
               "_adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d adaptive_max_pool3d reflection_pad1d "
               "reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d repeat "
               "flip"},
    {"TI?i", .names = "any.dims all.dims"},
    {"TI?id?", .names = "sum.dim_IntList mean.dim"},
    {"TI?n?i", .names = "var.correction std.correction var_mean.correction std_mean.correction"},
    {"TII", .names = "roll"},
    {"TIIIIi", .names = "max_pool2d_with_indices max_pool3d_with_indices"},
    {"TIIIiii?", .names = "avg_pool2d avg_pool3d"},
    {"TIT?T?f", .names = "native_layer_norm"},
    {"TIT?f?", .names = "_fused_rms_norm"},
    {"TIf?", .names = "upsample_nearest1d _upsample_nearest_exact1d"},
    {"TIf?f?", .names = "upsample_nearest2d _upsample_nearest_exact2d"},
    {"TIf?f?f?", .names = "upsample_nearest3d _upsample_nearest_exact3d"},
    {"TIi", .names = "amax amin"},
    {"TIif?", .names = "upsample_linear1d"},
    {"TIif?f?", .names = "upsample_bilinear2d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa "
                         "_upsample_lanczos2d_aa"},
    {"TIif?f?f?", .names = "upsample_trilinear3d"},
    {"TIii", .names = "_fft_c2c _fft_r2c _fft_c2r"},
    {"TIn", .names = "constant_pad_nd"},
    {"TO", .names = "index.Tensor"},
    {"TOXi", .names = "index_put"},
    {"TT", .names = "dot vdot mv mm bmm _int_mm linalg_householder_product"},
    {"TT-", .names = "normal.Tensor_Tensor"},
    {"TT?T?", .names = "clamp.Tensor"},
    {"TT?T?W?W?iff", .names = "_native_batch_norm_legit"},
    {"TT?T?iff", .names = "_native_batch_norm_legit.no_stats"},
    {"TT?T?iiiif", .names = "native_group_norm"},
    {"TTI", .names = "max_unpool2d"},
    {"TTIII", .names = "max_unpool3d"},
    {"TTT", .names = "lerp.Tensor masked_scatter masked_fill.Tensor _weight_int8pack_mm"},
    {"TTT?", .names = "linear"},
    {"TTT?IIIiIi", .names = "convolution"},
    {"TTT?IIIiIiiiii", .names = "_convolution"},
    {"TTT?T?d?", .names = "_grouped_mm"},
    {"TTT?i", .names = "binary_cross_entropy"},
    {"TTT?ii", .names = "nll_loss_forward nll_loss2d_forward"},
    {"TTTT?T?", .names = "_thnn_fused_lstm_cell _thnn_fused_gru_cell"},
    {"TTTT?fiif?", .names = "_scaled_dot_product_fused_attention_overrideable"},
    {"TTLIILIIT?d?I-", .names = "_scaled_mm_v2"},
    {"TTLIILIIT?T?d?I-", .names = "_scaled_grouped_mm_v2"},
    {"TTTTT?T?T?d?-", .names = "_scaled_grouped_mm"},
    {"TTTTT?T?d?-", .names = "_scaled_mm"},
    {"TTTdnn", .names = "addmm.dtype baddbmm.dtype"},
    {"TTTi", .names = "put"},
    {"TTTii", .names = "linalg_lu_solve ormqr"},
    {"TTTiiiT?ii", .names = "_embedding_bag _embedding_bag_forward_only"},
    {"TTTn", .names = "addcmul addcdiv"},
    {"TTTnn", .names = "addmv addmm baddbmm addbmm"},
    {"TTd", .names = "mm.dtype bmm.dtype"},
    {"TTfi?", .names = "_cdist_forward"},
    {"TTi", .names = "mse_loss _cholesky_solve_helper"},
    {"TTiT", .names = "_weight_int4pack_mm"},
    {"TTif", .names = "smooth_l1_loss huber_loss"},
    {"TTii", .names = "lu_unpack _linalg_solve_ex isin.Tensor_Tensor"},
    {"TTiii", .names = "embedding grid_sampler_2d grid_sampler_3d linalg_solve_triangular triangular_solve"},
    {"TTiis?T?", .names = "searchsorted.Tensor"},
    {"TTn", .names = "lerp.Scalar masked_fill.Scalar"},
    {"TXX", .names = "where.self"},
    {"Td?", .names = "sum prod mean"},
    {"Td?----m?", .names = "_to_copy"},
    {"Tf", .names = "_pdist_forward"},
    {"Tf-", .names = "normal.Tensor_float"},
    {"Tf?f?f?", .names = "nan_to_num"},
    {"Tfi?", .names = "native_dropout"},
    {"Ti", .names = "round.decimals linalg_lu linalg_inv_ex tril triu cummax cummin _logcumsumexp cholesky "
                    "cholesky_inverse _convert_weight_to_int4pack"},
    {"Ti?", .names = "repeat_interleave.Tensor"},
    {"Ti?i", .names = "argmax argmin aminmax"},
    {"Ti?ii", .names = "sort.stable"},
    {"TiT", .names = "index_select"},
    {"TiTT", .names = "index_copy index_fill.int_Tensor scatter.src scatter_add"},
    {"TiTTn", .names = "index_add"},
    {"TiTTs", .names = "scatter.reduce"},
    {"TiTTsi", .names = "scatter_reduce.two index_reduce"},
    {"TiTi", .names = "gather"},
    {"TiTn", .names = "index_fill.int_Scalar scatter.value"},
    {"TiTns", .names = "scatter.value_reduce"},
    {"Tid?", .names = "_safe_softmax cumsum cumprod"},
    {"Tii", .names = "_softmax _log_softmax nonzero_static linalg_lu_factor_ex max.dim min.dim sort any.dim all.dim "
                     "median.dim nanmedian.dim mode linalg_cholesky_ex"},
    {"Tii-", .names = "multinomial"},
    {"Tiid?", .names = "prod.dim_int"},
    {"Tiii", .names = "kthvalue"},
    {"Tiiii", .names = "topk"},
    {"Tinn", .names = "histc"},
    {"Tm?", .names = "clone"},
    {"Tn", .names = "leaky_relu mul.Scalar div.Scalar floor_divide.Scalar remainder.Scalar fmod.Scalar "
                    "pow.Tensor_Scalar clamp_min clamp_max eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar "
                    "bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar bitwise_left_shift.Tensor_Scalar "
                    "__lshift__.Scalar bitwise_right_shift.Tensor_Scalar __rshift__.Scalar copysign.Scalar"},
    {"Tn?n?", .names = "clamp"},
    {"TnI?id?", .names = "linalg_vector_norm"},
    {"Tnii", .names = "isin.Tensor_Scalar"},
    {"Tniis?T?", .names = "searchsorted.Scalar"},
    {"Tnn", .names = "softplus hardtanh add.Scalar sub.Scalar rsub.Scalar"},
    {"Tnnn", .names = "elu"},
    {"Tns?", .names = "div.Scalar_mode"},
    {"Ts", .names = "gelu _assert_async.msg linalg_qr"},
    {"W", .names = "zero_"},
    {"W-", .names = "random_"},
    {"WT", .names = "fill_.Tensor"},
    {"WT-", .names = "bernoulli_.Tensor"},
    {"WX-", .names = "copy_"},
    {"Wf-", .names = "exponential_ bernoulli_.float"},
    {"Wff-", .names = "uniform_ normal_"},
    {"Wi-", .names = "random_.to"},
    {"Wii?-", .names = "random_.from"},
    {"Wn", .names = "fill_.Scalar"},
    {"XX", .names =
               "mul.Tensor div.Tensor floor_divide remainder.Tensor fmod.Tensor pow.Tensor_Tensor maximum "
               "clamp_min.Tensor minimum clamp_max.Tensor fmax fmin complex polar atan2 special_zeta eq.Tensor "
               "ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor logical_and logical_or logical_xor "
               "bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor bitwise_left_shift.Tensor "
               "__lshift__.Tensor bitwise_right_shift.Tensor __rshift__.Tensor copysign.Tensor hypot nextafter gcd "
               "lcm"},
    {"XXn", .names = "add.Tensor sub.Tensor rsub.Tensor"},
    {"XXs?", .names = "div.Tensor_mode"},
    {"fT-", .names = "normal.float_Tensor"},
    {"iT", .names = "polygamma"},
    {"iiW", .names = "eye.m_out"},
    {"nT", .names = "remainder.Scalar_Tensor pow.Scalar bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor "
                    "bitwise_xor.Scalar_Tensor bitwise_left_shift.Scalar_Tensor bitwise_right_shift.Scalar_Tensor"},
    {"nTii", .names = "isin.Scalar_Tensor"},
    {"nniW", .names = "linspace.out"},
    {"nnifW", .names = "logspace.out"},
    {"nnnW", .names = "arange.start_out"},
    {0},
};
