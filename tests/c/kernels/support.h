// What the kernels' tests share: the tables, fenced arrays with awkward strides, and the comparison with a reference.
#pragma once

#include <math.h>
#include <stdlib.h>

#include "check.h"
#include "host/kernels/isa.h"

// The tables that this processor runs, portable first; NULL after the last.
const sy_kernels *table(int index);

enum { POOLS = 3, MOST_THREADS = 5 };
sy_pool *pool(int index); // none, two threads, the most

uint64_t random_bits(void);
int64_t random_between(int64_t low, int64_t high); // both included
double random_value(void);                         // in (-2, 2)
sy_dtype random_float_type(void);                  // f16, bf16 or f32

enum { ARRAY_RANK = 5 };

// Its last byte touches a page that cannot be read, and every byte that is not an element is 0xff, which is a NaN.
typedef struct array {
  sy_dtype dtype;
  int rank;
  int64_t sizes[ARRAY_RANK], strides[ARRAY_RANK], count;
  char *data, *start, *end;
} array;

typedef enum layout {
  DENSE,
  PADDED,    // gaps between the lines
  SCATTERED, // gaps between elements too, and some dimensions backwards
  REPEATING, // as SCATTERED, and some strides are 0
} layout;

// `order` lists the dimensions from the outermost to the innermost; NULL means row-major.
array array_new(sy_dtype dtype, int rank, const int64_t *sizes, const int *order, layout how);
void random_order(int rank, int *order);
void array_free(array *a);
char *array_at(const array *a, int64_t index); // by its row-major index
double *array_values(const array *a);          // in row-major order; the caller frees them
void array_fill(const array *a, double offset, double spread);
double *array_random(const array *a); // fills it, and returns array_values
bool array_is_blank(const array *a);

// What an output should hold. An element may be off by its slack, and by the rounding to its type.
typedef struct expectation {
  const array *output;
  double *values, *slack;
} expectation;

expectation expect(const array *output); // with zeros to fill in
bool is_close(double actual, double expected, double slack, sy_dtype dtype);

// An epilogue that stores the results in a blank array, and checks that each comes once.
sy_epilogue storing_epilogue(const array *output);

// An arena for one plan at a time: each call frees the plans that were made before it.
sy_arena *fresh_arena(void);

// Runs a copy of the plan, which must not depend on where it lies. If the plan offers a packed form of its right
// operand, a run on two threads uses that, so that comparing runs checks it too.
void run_product(const sy_product_plan *plan, sy_pool *threads, sy_product_operands operands);

typedef struct kernel_call {
  const void *context;
  size_t (*scratch)(const sy_machine *machine, const void *context);
  void (*run)(const sy_machine *machine, const void *context, void *scratch);
} kernel_call;

// Runs the call on every table with several numbers of threads. The outputs must meet the expectations, which it frees,
// and be the same bits for any number of threads, and nothing around them or the scratch may be touched.
bool check_kernel(kernel_call call, int outputs, expectation *expectations);
