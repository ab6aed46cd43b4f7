// Writes graphs as docs/reference/engine-format.md defines them, and runs engines on arrays of floats.
#pragma once

#include "check.h"
#include "engine/engine.h"

// The format's numbers, from its page.
enum { NONE, VALUE, INTEGER, FLOAT, BOOL, STRING, LIST, DTYPE, FORMAT, COMPLEX };
enum { BOOL_TYPE = 1, INT64_TYPE = 5, FLOAT32_TYPE = 14, LAST_TYPE = 17 };

typedef struct words {
  int count;
  int64_t v[1 << 14];
} words;

void put_words(words *w, size_t count, const int64_t *values);
#define PUT(w, ...) put_words(w, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), (int64_t[]){__VA_ARGS__})
void put_text(words *w, const char *text);

// The sample takes x [batch, length, WIDTH] and shift [2*length + 1], with batch in [1, 9] and length in [1, 8] but not
// both 3. It gives y = relu(linear(x, weight, bias)) * batch + shift[1::2, None], and the weight transposed.
enum { WIDTH = 32, MOST_ELEMENTS = 9 * 8 * WIDTH };

typedef struct sample_weights {
  _Alignas(64) float weight[WIDTH * WIDTH];
  float bias[WIDTH];
} sample_weights;

void write_sample(words *w, const char *activation);
void fill_sample(sample_weights *out, int variation);
sy_engine *create_sample(const sample_weights *weights); // which outlive it and its work
void save_sample(const sample_weights *weights, const char *path);
bool sample_agrees(sy_engine *engine, const sample_weights *weights, int64_t batch, int64_t length);

extern sy_client *client;
extern sy_context *context;
extern sy_device *device;
extern const sy_precisions exact;

// Runs the cases with a context on each plugin, or on the host plugin alone, in a new folder that they leave empty.
void on_plugins(bool both, void (*cases)(void));
// Zeros if `elements` is NULL. The tensor borrows the type's sizes and `strides`.
sy_tensor upload(const sy_type *type, const void *elements, int64_t *strides);
size_t read_file(const char *path, unsigned char *bytes, size_t room);
void write_file(const char *path, const void *bytes, size_t size);
void mend_header(unsigned char *bytes, size_t size); // its size and its checksum
