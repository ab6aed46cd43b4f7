// The QR factorization of a batch of matrices by Householder reflections, with the results of LAPACK's geqrf, ormqr and
// orgqr. The matrices are f32, f64 or complex, and may have any size.
#pragma once

#include "ir/algorithms/matrices.h"

// R is the upper triangle of `packed`, and Q is the product of the reflections. Reflection k is I - tau[k] v v', where
// v is 0 above row k, 1 in it, and column k of `packed` below it.
typedef struct sy_reflections {
  sy_node *packed, *tau;
} sy_reflections;

sy_reflections sy_qr(sy_node *x);
sy_node *sy_apply_q(sy_reflections r, sy_node *b, bool adjoint); // returns Q b, or Q' b
sy_node *sy_form_q(sy_reflections r, int64_t columns);           // returns the first columns of Q
