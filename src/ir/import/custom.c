// The custom calls that JAX makes on a platform for which it has no library of its own.
#include "ir/algorithms/householder.h"
#include "ir/core/composites.h"
#include "ir/core/custom_call.h"
#include "ir/core/shape.h"
#include "ir/import/import.h"

// ---- The largest elements

// Sorts the first two operands, and keeps as much of each as the results have.
static void return_first(sy_site *site, sy_node *const pair[2], int64_t dim, const sy_func *comparator) {
  static const int64_t zeros[SY_MAX_RANK];
  sy_module_fail(site->im->module, sy_need_dim(dim, pair[0]->type.rank));
  sy_node *sorted = sy_sort(2, pair, (int)dim, comparator);
  for (int i = 0; i < 2; i++) {
    site->results[i] =
        sy_slice(sorted->results[i], (sy_ints){pair[0]->type.rank, zeros}, sy_site_dims(site, i), SY_NO_INTS);
  }
}

static void import_top_k(sy_site *site) {
  const sy_source_attr *settings = sy_site_attr(site, "mhlo.attributes", SY_ATTR_DICTIONARY);
  bool searches = settings && sy_import_charge(site->im, settings->entries.count / 8);
  const sy_source_attr *largest = searches ? sy_source_find(settings->entries, "largest") : NULL;
  sy_node *x = site->args[0], *p[4];
  sy_func *comparator = sy_func_create(site->im->module);
  for (int i = 0; i < 4; i++) p[i] = sy_parameter(comparator, &(sy_type){.dtype = i < 2 ? x->type.dtype : SY_I32});
  sy_node key = {.op = SY_OP_COMPARE,
                 .nargs = 2,
                 .args = p,
                 .attrs = {SY_INTS(!largest || largest->integer ? SY_GT : SY_LT), SY_INTS(sy_is_float(x->type.dtype))}};
  sy_func_return(comparator, 1, (sy_node *[]){sy_intern(comparator, &key)});
  int last = x->type.rank - 1;
  return_first(site, (sy_node *[]){x, sy_iota(site->func, SY_I32, sy_dims(x), last)}, last, comparator);
}

// The approximate top-k is computed exactly, which meets any recall that the caller asks for.
static void import_approximate_top_k(sy_site *site) {
  const sy_source_attr *callees = sy_site_attr(site, "called_computations", SY_ATTR_LIST);
  const sy_source_attr *config = sy_source_find(site->op->attrs, "mhlo.backend_config");
  if (!config) config = sy_source_find(site->op->attrs, "backend_config");
  const sy_source_attr *dim =
      config && config->kind == SY_ATTR_DICTIONARY ? sy_source_find(config->entries, "reduction_dim") : NULL;
  if (SY_SITE_NEED(site, dim && dim->kind == SY_ATTR_INTEGER && callees && callees->entries.count == 1,
                   "the call needs a reduction_dim and a comparator")) {
    sy_import_charge(site->im, config->entries.count / 8);
    return_first(site, site->args, dim->integer, sy_import_function(site->im, callees->entries.at[0].value->text));
  }
}

// ---- QR by Householder reflections, as LAPACK's geqrf and orgqr define it. Matrices are [batch, rows, columns].

// Returns x in its compute type, with all but its last `own_rank` dimensions merged into one.
static sy_node *batched(const sy_site *site, sy_node *x, int own_rank) {
  int batch_rank = x->type.rank - own_rank;
  if (!SY_SITE_NEED(site, batch_rank >= 0 && sy_is_inexact(x->type.dtype), "the call takes matrices of floats"))
    return x;
  int64_t dims[3] = {sy_product(batch_rank, x->type.dims)};
  for (int i = 0; i < own_rank; i++) dims[1 + i] = x->type.dims[batch_rank + i];
  return sy_reshape(sy_convert(x, sy_compute_dtype(x->type.dtype)), (sy_ints){1 + own_rank, dims});
}

static void return_unbatched(sy_site *site, int count, sy_node *const *values) {
  for (int i = 0; i < count; i++) {
    site->results[i] = sy_reshape(sy_convert(values[i], site->args[0]->type.dtype), sy_site_dims(site, i));
  }
}

static void import_qr(sy_site *site) {
  sy_reflections r = sy_qr(batched(site, site->args[0], 2));
  return_unbatched(site, 2, (sy_node *[]){r.packed, r.tau});
}

static void import_householder_product(sy_site *site) {
  sy_reflections r = {batched(site, site->args[0], 2), batched(site, site->args[1], 1)};
  return_unbatched(site, 1, (sy_node *[]){sy_form_q(r, sy_column_count(r.packed))});
}

// ---- Factorisations that the host plugin has kernels for

static void import_opaque(sy_site *site, const char *name) {
  enum { MOST_RESULTS = 3 };
  if (!SY_SITE_NEED(site, site->nresults >= 1 && site->nresults <= MOST_RESULTS, "the call has 1 to 3 results")) return;
  sy_func *body = sy_func_create(site->im->module);
  sy_node *zeros[MOST_RESULTS];
  for (int i = 0; i < site->nargs; i++) sy_parameter(body, &site->args[i]->type);
  for (int i = 0; i < site->nresults; i++)
    zeros[i] = sy_splat(body, sy_site_type(site, i)->dtype, sy_site_dims(site, i), 0);
  sy_func_return(body, site->nresults, zeros);
  const sy_node *call = sy_composite(name, site->nargs, site->args, 1, &(sy_setting){"opaque", 1}, body);
  if (sy_import_ok(site->im)) sy_site_return(site, site->nresults, call->results);
}

static void import_lu_kernel(sy_site *site) { import_opaque(site, SY_COMPOSITE_LU); }
static void import_qr_kernel(sy_site *site) { import_opaque(site, SY_COMPOSITE_QR); }
static void import_householder_kernel(sy_site *site) { import_opaque(site, SY_COMPOSITE_HOUSEHOLDER_PRODUCT); }
static void import_eigh_kernel(sy_site *site) { import_opaque(site, SY_COMPOSITE_EIGH); }
static void import_svd_kernel(sy_site *site) { import_opaque(site, SY_COMPOSITE_SVD); }

// ---- A Pallas kernel for a TPU. Its arrays are always row-major.

static sy_ints import_aliases(const sy_site *site) {
  const sy_source_attr *list = sy_site_attr(site, "output_operand_aliases", SY_ATTR_LIST);
  const int count = list ? list->entries.count : 0;
  int64_t *pairs = sy_import_zalloc(site->im, 2 * (int64_t)count, sizeof *pairs);
  for (int64_t i = 0; pairs && i < count; i++) {
    const sy_source_op fields = {.attrs = list->entries.at[i].value->entries};
    const sy_site alias = {.im = site->im, .op = &fields};
    const sy_ints place = sy_site_ints(&alias, "output_tuple_indices"); // empty for a call with one result
    pairs[2 * i] = place.n ? place.v[0] : 0;
    pairs[2 * i + 1] = sy_site_int(&alias, "operand_index", 0);
  }
  return (sy_ints){pairs ? 2 * count : 0, pairs};
}

static void import_kernel(sy_site *site) {
  if (!SY_SITE_NEED(site, site->nresults <= SY_MAX_RESULTS, "a kernel may have at most %d results", SY_MAX_RESULTS))
    return;
  sy_type results[SY_MAX_RESULTS];
  for (int i = 0; i < site->nresults; i++) results[i] = *sy_site_type(site, i);
  const sy_span config = sy_site_string(site, "backend_config"), name = sy_site_string(site, "kernel_name");
  const sy_bytes_attr attrs[] = {{"backend_config", config.text, (size_t)config.length},
                                 {"kernel_name", name.text, (size_t)name.length}};
  const sy_kernel_call call = {.target = sy_kernel_handler.name,
                               .nresults = site->nresults,
                               .results = results,
                               .aliases = import_aliases(site),
                               .nattrs = name.length ? 2 : 1,
                               .attrs = attrs};
  sy_site_return(site, site->nresults, sy_custom_call(site->func, site->nargs, site->args, &call)->results);
}

const sy_handler sy_kernel_handler = {"tpu_custom_call", import_kernel, -1, -1, 0, false};

const sy_handler sy_custom_handlers[] = {
    {"@mhlo.topk", import_top_k, 1, 2, 0, true},
    {"@ApproxTopK", import_approximate_top_k, 4, 2, 0, true},
    {"@Qr", import_qr, 1, 2, 0, false},
    {"@ProductOfElementaryHouseholderReflectors", import_householder_product, 2, 1, 0, false},
    {"@" SY_COMPOSITE_LU, import_lu_kernel, 1, 3, 0, false},
    {"@" SY_COMPOSITE_QR, import_qr_kernel, 1, 2, 0, false},
    {"@" SY_COMPOSITE_HOUSEHOLDER_PRODUCT, import_householder_kernel, 2, 1, 0, false},
    {"@" SY_COMPOSITE_EIGH, import_eigh_kernel, 1, 2, 0, false},
    {"@" SY_COMPOSITE_SVD, import_svd_kernel, 1, -1, 0, false},
    // The host plugin has only one kind of memory and one layout, so these two change nothing.
    {"@annotate_device_placement", sy_import_identity, -1, -1, 0, true},
    {"@LayoutConstraint", sy_import_identity, -1, -1, 0, true},
    {0},
};
