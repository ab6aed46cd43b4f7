#include "support.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "aten/aten.h"
#include "engine/file/format.h"

sy_client *client;
sy_context *context;
sy_device *device;
const sy_precisions exact = {SY_PRECISION_HIGHEST, SY_PRECISION_HIGHEST};

void put_words(words *w, size_t count, const int64_t *values) {
  if (!CHECK(w->count + (int)count <= SY_COUNT(w->v))) abort();
  memcpy(w->v + w->count, values, count * sizeof *values);
  w->count += (int)count;
}

void put_text(words *w, const char *text) {
  int64_t padded[16] = {0}, length = snprintf((char *)padded, sizeof padded, "%s", text);
  PUT(w, length);
  put_words(w, (size_t)sy_ceil_div(length, 8), padded);
}

void write_sample(words *w, const char *activation) {
  enum { BATCH, LENGTH, X, SHIFT, WEIGHT, BIAS, CALLS };
  const char *ops[] = {"py.mul",    "py.ne",       "_assert_scalar", "linear", activation, "slice.Tensor",
                       "unsqueeze", "mul_.Tensor", "add.Tensor",     "t",      "py.add"};
  w->count = 0;
  put_text(w, "{\"model\": \"sample\"}");
  PUT(w, FLOAT32_TYPE, 2);
  put_text(w, "batch");
  PUT(w, 1, 9);
  put_text(w, "length");
  PUT(w, 1, 8, 2);
  put_text(w, "x");
  PUT(w, FLOAT32_TYPE, 3, BATCH, 1, 0, LENGTH, 1, 0, -1, 0, WIDTH);
  put_text(w, "shift");
  PUT(w, FLOAT32_TYPE, 1, LENGTH, 2, 1);
  PUT(w, 2, 2);
  put_text(w, "weight");
  put_text(w, "tied");
  PUT(w, FLOAT32_TYPE, 2, WIDTH, WIDTH, 1);
  put_text(w, "bias");
  PUT(w, FLOAT32_TYPE, 1, WIDTH, SY_COUNT(ops));
  for (int i = 0; i < SY_COUNT(ops); i++) put_text(w, ops[i]);
  PUT(w, 11);
  PUT(w, 0, 2, VALUE, BATCH, INTEGER, 10);
  PUT(w, 10, 2, VALUE, CALLS, VALUE, LENGTH);
  PUT(w, 1, 2, VALUE, CALLS + 1, INTEGER, 33);
  PUT(w, 2, 2, VALUE, CALLS + 2, STRING);
  put_text(w, "not both 3");
  PUT(w, 3, 3, VALUE, X, VALUE, WEIGHT, VALUE, BIAS);
  PUT(w, 4, 1, VALUE, CALLS + 4);
  PUT(w, 5, 5, VALUE, SHIFT, INTEGER, 0, INTEGER, 1, NONE, INTEGER, 2);
  PUT(w, 6, 2, VALUE, CALLS + 6, INTEGER, -1);
  PUT(w, 7, 2, VALUE, CALLS + 5, VALUE, BATCH);
  PUT(w, 8, 3, VALUE, CALLS + 5, VALUE, CALLS + 7, INTEGER, 1);
  PUT(w, 9, 1, VALUE, WEIGHT);
  PUT(w, 2);
  put_text(w, "y");
  PUT(w, FLOAT32_TYPE, 3, BATCH, 1, 0, -1, 0, -1, -1, 0, WIDTH, CALLS + 9);
  put_text(w, "transposed");
  PUT(w, FLOAT32_TYPE, 2, -1, 0, WIDTH, -1, 0, WIDTH, CALLS + 10);
}

// Small whole numbers, so that every sum is exact.
static void fill(float *elements, int count, int variation) {
  for (int i = 0; i < count; i++) elements[i] = (float)((i * 7 + i / 5 + variation) % 9 - 4);
}

void fill_sample(sample_weights *out, int variation) {
  fill(out->weight, WIDTH * WIDTH, variation);
  fill(out->bias, WIDTH, variation + 1);
}

sy_engine *create_sample(const sample_weights *weights) {
  static const int64_t sizes[] = {WIDTH, WIDTH};
  static words graph;
  write_sample(&graph, "relu");
  sy_weight_source sources[] = {{{.sizes = sizes, .rank = 2, .dtype = SY_F32}, .elements = weights->weight},
                                {{.sizes = sizes, .rank = 1, .dtype = SY_F32}, .elements = weights->bias}};
  sy_engine *engine = NULL;
  if (!CHECK_OK(sy_engine_create(context, graph.v, (size_t)graph.count * 8, 2, sources, &engine))) abort();
  return engine;
}

sy_tensor upload(const sy_type *type, const void *elements, int64_t *strides) {
  sy_tensor tensor = sy_dense_tensor(NULL, type, strides);
  if (!CHECK_OK(sy_cell_create(sy_type_bytes(type), &tensor.cell))) abort();
  if (elements) CHECK_OK(sy_aten_upload(context, &tensor, elements));
  return tensor;
}

static bool run_sample(sy_engine *engine, const sy_type *types, const float *x, const float *shift, float *const *to) {
  sy_shape *shape = NULL;
  if (!CHECK_OK(sy_engine_specialise(engine, types, exact, &shape))) return false;
  int64_t strides[2][SY_MAX_RANK];
  sy_tensor inputs[] = {upload(&types[0], x, strides[0]), upload(&types[1], shift, strides[1])};
  sy_cell *cells[2];
  bool ran = CHECK_OK(sy_shape_run(shape, inputs, 0, 0, cells));
  for (int i = 0; i < 2; i++) {
    sy_cell_release(inputs[i].cell);
    if (!ran) continue;
    sy_tensor output = sy_dense_tensor(cells[i], &sy_shape_outputs(shape)[i], strides[i]);
    CHECK_OK(sy_aten_download(context, &output, to[i]));
    sy_cell_release(cells[i]);
  }
  sy_shape_release(shape);
  return ran;
}

void save_sample(const sample_weights *weights, const char *path) {
  sy_engine *engine = create_sample(weights);
  CHECK_OK(sy_engine_save(engine, path, NULL));
  sy_engine_destroy(engine);
}

bool sample_agrees(sy_engine *engine, const sample_weights *weights, int64_t batch, int64_t length) {
  float x[MOST_ELEMENTS], shift[2 * 8 + 1], y[MOST_ELEMENTS] = {0}, transposed[WIDTH * WIDTH] = {0};
  fill(x, SY_COUNT(x), 2);
  fill(shift, SY_COUNT(shift), 3);
  sy_type types[] = {{SY_F32, 3, {batch, length, WIDTH}}, {SY_F32, 1, {2 * length + 1}}};
  bool agrees = run_sample(engine, types, x, shift, (float *[]){y, transposed});
  for (int64_t i = 0; i < batch * length * WIDTH; i++) {
    float sum = weights->bias[i % WIDTH];
    for (int k = 0; k < WIDTH; k++) sum += x[i / WIDTH * WIDTH + k] * weights->weight[i % WIDTH * WIDTH + k];
    agrees = agrees && y[i] == fmaxf(sum, 0) * (float)batch + shift[i / WIDTH % length * 2 + 1];
  }
  for (int i = 0; i < WIDTH * WIDTH; i++)
    agrees = agrees && transposed[i] == weights->weight[i % WIDTH * WIDTH + i / WIDTH];
  return agrees;
}

void on_plugins(bool both, void (*cases)(void)) {
  const char *plugins[] = {"host", XLA_CPU_FOLDER "/xla_cpu_pjrt.so"};
  char folder[] = "/tmp/systolic-engine-XXXXXX";
  if (!CHECK(mkdtemp(folder) && chdir(folder) == 0)) return;
  setenv("SYSTOLIC_CACHE", "off", 1);
  for (int i = 0; i <= both; i++) {
    setenv("SYSTOLIC_PLUGIN", plugins[i], 1);
    if (!CHECK_OK(sy_client_create(&(sy_search){.host_library = HOST_PLUGIN}, &client))) continue;
    device = sy_client_device(client, 0);
    if (CHECK_OK(sy_context_create(device, &context))) cases();
    sy_context_destroy(context);
    sy_client_destroy(client);
  }
  CHECK(rmdir(folder) == 0);
}

size_t read_file(const char *path, unsigned char *bytes, size_t room) {
  FILE *file = fopen(path, "rbe");
  if (!file) abort();
  size_t size = fread(bytes, 1, room, file);
  CHECK(fclose(file) == 0 && size < room);
  return size;
}

void write_file(const char *path, const void *bytes, size_t size) {
  FILE *file = fopen(path, "wbe");
  if (!file) abort();
  CHECK(fwrite(bytes, 1, size, file) == size);
  CHECK(fclose(file) == 0);
}

void mend_header(unsigned char *bytes, size_t size) {
  sy_file_header header;
  if (size < sizeof header) return;
  memcpy(&header, bytes, sizeof header);
  if (header.graph_bytes > size || header.nweights > size || sy_head_bytes(&header) > size) return;
  header.file_bytes = size;
  header.checksum = sy_head_checksum(memcpy(bytes, &header, sizeof header), sy_head_bytes(&header));
  memcpy(bytes, &header, sizeof header);
}
