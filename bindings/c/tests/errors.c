/* Wrong arguments and unsuitable numbers give a status, a message and a place, and lose nothing. */
#include "support.h"

#define INVALID(call, words) FAILS(call, CHOLLA_INVALID_ARGUMENT, words)
#define IS_NULL(call, name) INVALID(call, "`" name "` is null")
#define AT(row, column) CHECK(cholla_error_row() == (row) && cholla_error_column() == (column))
#define D CHOLLA_DOUBLE

static sparse good, bad;
static const cholla_matrix *const a = &good.view;
static const int64_t kept[] = {5, 1};
static cholla_options *options;
static cholla_analysis *analysis;
static cholla_factor *factor, *ldlt;
static cholla_compressed *compressed;
static cholla_schur *schur;
static cholla_inverse *inverse;
static double b[2 * N], x[2 * N], real;
static int64_t list[N], count;

/* Where calls that must fail would put their handles. */
static cholla_analysis *no_analysis;
static cholla_factor *no_factor;
static cholla_compressed *no_compressed;
static cholla_schur *no_schur;
static cholla_inverse *no_inverse;
static cholla_matrix *no_l;

/* The good matrix, with one entry changed and its mirror image left as it is. */
static const cholla_matrix *changed(int row, int column, double value, part stored) {
  dense spoiled = model(D, 0);
  spoiled.at[row][column] = value;
  compress(&bad, &spoiled, D, CHOLLA_INT64, CHOLLA_COLUMNS, stored);
  return &bad.view;
}

static void null_handles(void) {
  IS_NULL(cholla_options_new(NULL), "options");
  IS_NULL(cholla_options_set_ordering(NULL, "amd"), "options");
  IS_NULL(cholla_options_set_signs(NULL, 0, NULL), "options");
  IS_NULL(cholla_analysis_new(NULL, a, NULL), "analysis");
  IS_NULL(cholla_analysis_nnz_l(NULL, &count), "analysis");
  IS_NULL(cholla_analysis_flops(NULL, &real), "analysis");
  IS_NULL(cholla_analysis_factor_bytes(NULL, D, &count), "analysis");
  IS_NULL(cholla_analysis_permutation(NULL, N, list), "analysis");
  no_factor = factor;
  IS_NULL(cholla_cholesky_new(NULL, a, &no_factor), "analysis");
  CHECK(no_factor == NULL);
  IS_NULL(cholla_cholesky_weak_pivot_row(NULL, &count), "factor");
  IS_NULL(cholla_factor_refactor(NULL, a), "factor");
  IS_NULL(cholla_factor_refactor_values(NULL, D, good.stored, good.values), "factor");
  IS_NULL(cholla_factor_solve(NULL, D, 1, b, N, x, N), "factor");
  IS_NULL(cholla_ldlt_solve_within(NULL, a, 1, b, N, x, N, 0, 1, NULL, NULL), "factor");
  IS_NULL(cholla_factor_solve_refined(NULL, a, 1, b, N, x, N), "factor");
  IS_NULL(cholla_factor_log_det(NULL, &real), "factor");
  IS_NULL(cholla_factor_device(NULL, &count), "factor");
  IS_NULL(cholla_factor_solve_device(NULL, &count), "factor");
  IS_NULL(cholla_factor_device_reason(NULL, 0, NULL), "factor");
  IS_NULL(cholla_factor_solve_on_device(NULL, CHOLLA_DOUBLE, 0, NULL, 0, NULL, 0, NULL), "factor");
  IS_NULL(cholla_factor_refactor_values_on_device(NULL, CHOLLA_DOUBLE, 0, NULL, NULL), "factor");
  IS_NULL(cholla_factor_l(NULL, &no_l), "factor");
  IS_NULL(cholla_ldlt_new(NULL, NULL, a, NULL, &no_factor), "analysis");
  IS_NULL(cholla_ldlt_refactor_shifted(NULL, a, b), "factor");
  IS_NULL(cholla_ldlt_perturbed_pivots(NULL, &count), "factor");
  IS_NULL(cholla_ldlt_inertia(NULL, &count, list), "factor");
  IS_NULL(cholla_ldlt_verify_inertia(NULL, a), "factor");
  IS_NULL(cholla_ldlt_d(NULL, N, x), "factor");
  IS_NULL(cholla_ldlt_l(NULL, &no_l), "factor");
  IS_NULL(cholla_ldlt_rank(NULL, &count), "factor");
  IS_NULL(cholla_ldlt_set_stability_threshold(NULL, 0.1), "factor");
  IS_NULL(cholla_schur_refactor(NULL, a), "schur");
  IS_NULL(cholla_schur_complement(NULL, D, x, 2), "schur");
  IS_NULL(cholla_schur_condense(NULL, D, 1, b, N, x, 2), "schur");
  IS_NULL(cholla_schur_expand(NULL, D, 1, b, N, b, 2, x, N), "schur");
  IS_NULL(cholla_inverse_new(NULL, &no_inverse), "factor");
  IS_NULL(cholla_inverse_recompute(NULL, factor), "inverse");
  IS_NULL(cholla_inverse_diagonal(NULL, N, x), "inverse");
  IS_NULL(cholla_inverse_on_pattern(NULL, a, D, bad.values), "inverse");
  IS_NULL(cholla_inverse_entries(inverse, NULL, 2, kept, kept, D, x), "factor");
  IS_NULL(cholla_options_set_compression_tolerance(NULL, 0.1), "options");
  IS_NULL(cholla_options_set_compression_block_size(NULL, 16), "options");
  IS_NULL(cholla_compressed_new(NULL, NULL, a, NULL), "factor");
  IS_NULL(cholla_compressed_analysis(NULL, &no_analysis), "factor");
  IS_NULL(cholla_compressed_refactor(NULL, a), "factor");
  IS_NULL(cholla_compressed_solve(NULL, D, 1, b, N, x, N), "factor");
  IS_NULL(cholla_compressed_solve_refined(NULL, D, 1, b, N, x, N, NULL, NULL), "factor");
  IS_NULL(cholla_compressed_precondition(NULL, D, N, b, x), "factor");
  IS_NULL(cholla_compressed_condition(NULL, &real), "factor");
  IS_NULL(cholla_compressed_log_det(NULL, &real), "factor");
  IS_NULL(cholla_compressed_tolerance(NULL, &real), "factor");
  IS_NULL(cholla_compressed_factor_bytes(NULL, &count), "factor");
  cholla_options_free(NULL), cholla_analysis_free(NULL), cholla_factor_free(NULL);
  cholla_schur_free(NULL), cholla_inverse_free(NULL), cholla_l_free(NULL), cholla_compressed_free(NULL);
}

static void null_arrays(void) {
  IS_NULL(cholla_options_set_device(options, NULL), "name");
  IS_NULL(cholla_options_set_given_ordering(options, N, NULL), "rows");
  IS_NULL(cholla_options_set_signs(options, N, NULL), "signs");
  IS_NULL(cholla_analysis_new(NULL, NULL, &no_analysis), "a");
  IS_NULL(cholla_analysis_permutation(analysis, N, NULL), "rows");
  IS_NULL(cholla_factor_refactor(factor, NULL), "a");
  IS_NULL(cholla_factor_refactor_values(factor, D, good.stored, NULL), "values");
  IS_NULL(cholla_factor_solve(factor, D, 1, NULL, N, x, N), "b");
  IS_NULL(cholla_factor_solve(factor, D, 1, b, N, NULL, N), "x");
  IS_NULL(cholla_factor_l(factor, NULL), "l");
  IS_NULL(cholla_ldlt_refactor_shifted(ldlt, a, NULL), "shifts");
  IS_NULL(cholla_ldlt_inertia(ldlt, &count, NULL), "negative");
  IS_NULL(cholla_ldlt_inertia_with_zeros(ldlt, &count, list, NULL), "zero");
  IS_NULL(cholla_ldlt_block_diagonal(ldlt, NULL), "d");
  IS_NULL(cholla_ldlt_permutation(ldlt, N, NULL), "rows");
  IS_NULL(cholla_ldlt_determinant_sign(ldlt, D, NULL), "sign");
  IS_NULL(cholla_ldlt_generalized_inverse(ldlt, D, 1, b, N, NULL, N), "x");
  IS_NULL(cholla_schur_new(NULL, a, 2, NULL, &no_schur), "kept");
  IS_NULL(cholla_schur_complement(schur, D, NULL, 2), "s");
  IS_NULL(cholla_schur_expand(schur, D, 1, b, N, NULL, 2, x, N), "y");
  IS_NULL(cholla_inverse_diagonal(inverse, N, NULL), "diagonal");
  IS_NULL(cholla_inverse_on_pattern(inverse, a, D, NULL), "values");
  no_compressed = compressed;
  IS_NULL(cholla_compressed_new(NULL, analysis, NULL, &no_compressed), "a");
  CHECK(no_compressed == NULL);
  IS_NULL(cholla_compressed_solve(compressed, D, 1, NULL, N, x, N), "b");
  IS_NULL(cholla_compressed_solve_refined(compressed, D, 1, b, N, NULL, N, NULL, NULL), "x");
  IS_NULL(cholla_compressed_precondition(compressed, D, N, NULL, x), "r");
  IS_NULL(cholla_compressed_precondition(compressed, D, N, b, NULL), "z");
  IS_NULL(cholla_compressed_fallback(compressed, NULL), "cause");
  OK(cholla_factor_solve(factor, D, 0, NULL, N, NULL, N));
  OK(cholla_compressed_solve_refined(compressed, D, 0, NULL, N, NULL, N, NULL, NULL));
}

static void sizes_and_types(void) {
  INVALID(cholla_factor_solve(factor, D, -1, b, N, x, N), "`columns` is negative");
  INVALID(cholla_factor_solve(factor, D, 2, b, N - 1, x, N), "`ldb` is 23, but `b` has 24 rows");
  INVALID(cholla_factor_solve(factor, D, 2, b, N, x, -N), "`ldx` is -24");
  INVALID(cholla_factor_solve(factor, D, INT64_MAX, b, N, x, N), "larger than any array");
  INVALID(cholla_factor_solve(factor, D, 3, b, INT64_MAX, x, N), "larger than any array");
  INVALID(cholla_factor_solve(factor, D, 1, (char *)b + 1, N, x, N), "`b` is not aligned");
  INVALID(cholla_factor_solve(factor, CHOLLA_FLOAT, 1, b, N, x, N), "must be CHOLLA_DOUBLE");
  INVALID(cholla_factor_solve(factor, CHOLLA_INT32, 1, b, N, x, N), "`scalar` is 201");
  INVALID(cholla_factor_refactor_values(factor, CHOLLA_COMPLEX_FLOAT, good.stored, good.values), "must be CHOLLA_DOUBLE");
  INVALID(cholla_factor_refactor_values(factor, D, -1, good.values), "`length` is negative");
  INVALID(cholla_analysis_permutation(analysis, N - 1, list), "`length` is 23");
  INVALID(cholla_ldlt_d(ldlt, N + 1, x), "`length` is 25");
  INVALID(cholla_ldlt_d(factor, N, x), "cholla_ldlt_new");
  INVALID(cholla_ldlt_l(factor, &no_l), "cholla_ldlt_new");
  INVALID(cholla_ldlt_permutation(ldlt, N - 1, list), "`length` is 23");
  INVALID(cholla_ldlt_determinant_sign(ldlt, CHOLLA_FLOAT, x), "must be CHOLLA_DOUBLE");
  INVALID(cholla_ldlt_refactor_shifted(factor, a, b), "cholla_ldlt_new");
  INVALID(cholla_cholesky_weak_pivot_row(ldlt, &count), "cholla_cholesky_new");
  INVALID(cholla_inverse_entries(inverse, ldlt, 2, kept, kept, CHOLLA_FLOAT, x), "must be CHOLLA_DOUBLE");
  INVALID(cholla_inverse_complex_diagonal(inverse, D, N - 1, x), "`length` is 23");
  INVALID(cholla_inverse_diagonal(inverse, -1, x), "`length` is -1");
  INVALID(cholla_inverse_on_pattern(inverse, a, CHOLLA_FLOAT, bad.values), "must be CHOLLA_DOUBLE");
  INVALID(cholla_schur_complement(schur, D, x, 1), "`lds` is 1");
  INVALID(cholla_schur_condense(schur, CHOLLA_FLOAT, 1, b, N, x, 2), "must be CHOLLA_DOUBLE");
  INVALID(cholla_compressed_solve(compressed, D, 2, b, N - 1, x, N), "`ldb` is 23");
  INVALID(cholla_compressed_solve(compressed, CHOLLA_COMPLEX_DOUBLE, 1, b, N, x, N), "must be CHOLLA_DOUBLE, which");
  INVALID(cholla_compressed_solve_refined(compressed, CHOLLA_FLOAT, 1, b, N, x, N, NULL, NULL), "for a compressed factor");
  INVALID(cholla_compressed_precondition(compressed, CHOLLA_INT32, N, b, x), "`scalar` is 201");
  INVALID(cholla_compressed_precondition(compressed, D, N - 1, b, x), "`length` is 23");

  const int64_t negative[] = {0, -1}, beyond[] = {0, N}, twice[] = {3, 3};
  INVALID(cholla_schur_new(NULL, a, 2, negative, &no_schur), "`kept[1]` is out of range: -1");
  INVALID(cholla_schur_new(NULL, a, 2, beyond, &no_schur), "row 24, counted from 0");
  INVALID(cholla_schur_new(NULL, a, 2, twice, &no_schur), "twice");
  INVALID(cholla_inverse_entries(inverse, factor, 2, kept, negative, D, x), "`columns[1]`");
  INVALID(cholla_inverse_entries(inverse, factor, 2, beyond, kept, D, x), "outside a matrix");
}

/* Every call that reads a pattern refuses this one. */
static void refused(cholla_matrix matrix, cholla_status status, const char *words) {
  FAILS(cholla_analysis_new(NULL, &matrix, &no_analysis), status, words);
  FAILS(cholla_cholesky_new(analysis, &matrix, &no_factor), status, words);
  FAILS(cholla_ldlt_new(NULL, analysis, &matrix, b, &no_factor), status, words);
  FAILS(cholla_compressed_new(NULL, NULL, &matrix, &no_compressed), status, words);
  FAILS(cholla_compressed_refactor(compressed, &matrix), status, words);
  FAILS(cholla_factor_solve_refined(factor, &matrix, 1, b, N, x, N), status, words);
  FAILS(cholla_schur_new(NULL, &matrix, 2, kept, &no_schur), status, words);
  FAILS(cholla_inverse_on_pattern(inverse, &matrix, D, bad.values), status, words);
}

#define REFUSED(change, status, words) (changed(0, 0, 3, LOWER), change, refused(bad.view, status, words))

static void bad_storage(void) {
  REFUSED(bad.view.order = -1, CHOLLA_INVALID_ARGUMENT, "`order` is negative");
  REFUSED(bad.view.order = INT64_C(1) << 31, CHOLLA_RESOURCES, "too many rows");
  REFUSED(bad.view.starts = NULL, CHOLLA_INVALID_ARGUMENT, "`starts` is null");
  REFUSED(bad.view.indices = NULL, CHOLLA_INVALID_ARGUMENT, "`indices` is null");
  REFUSED(bad.view.index = 0, CHOLLA_INVALID_ARGUMENT, "`index` is 0");
  REFUSED(bad.view.layout = CHOLLA_INT32, CHOLLA_INVALID_ARGUMENT, "`layout` is 201");
  REFUSED(bad.starts[0] = 1, CHOLLA_INVALID_STORAGE, "must rise from 0");
  REFUSED(bad.starts[N] = -1, CHOLLA_INVALID_STORAGE, "must rise from 0");
  REFUSED(bad.starts[N] = INT64_C(1) << 40, CHOLLA_RESOURCES, "too many stored entries");
  REFUSED(bad.starts[3] = 1, CHOLLA_INVALID_STORAGE, "column 2, counted from 0, has starts that decrease");
  REFUSED(bad.indices[1] = -1, CHOLLA_INVALID_STORAGE, "column 0, counted from 0, has an index");
  REFUSED(bad.indices[1] = N, CHOLLA_INVALID_STORAGE, "column 0, counted from 0, has an index");
  REFUSED(bad.indices[1] += INT64_C(1) << 32, CHOLLA_INVALID_STORAGE, "column 0, counted from 0, has an index");

  cholla_matrix other = *a;
  other.values = NULL;
  IS_NULL(cholla_cholesky_new(analysis, &other, &no_factor), "values");
  other = *a, other.scalar = 0;
  INVALID(cholla_cholesky_new(analysis, &other, &no_factor), "`scalar` is 0");
  other.scalar = CHOLLA_FLOAT;
  INVALID(cholla_factor_refactor(factor, &other), "must be CHOLLA_DOUBLE");
  INVALID(cholla_compressed_new(NULL, NULL, &other, &no_compressed), "CHOLLA_DOUBLE or CHOLLA_COMPLEX_DOUBLE");
}

static void bad_numbers(void) {
  /* Nothing that was refused so far has cost the factor its numbers. */
  OK(cholla_factor_log_det(factor, &real));
  const double log_det = real;
  for (int row = 0; row < N; row++) {
    FAILS(cholla_factor_refactor(factor, changed(row, row, -1, LOWER)), CHOLLA_NOT_POSITIVE_DEFINITE, "pivot of row");
    AT(row, -1);
    FAILS(cholla_compressed_refactor(compressed, &bad.view), CHOLLA_NOT_POSITIVE_DEFINITE, "pivot of row");
    AT(row, -1);
  }
  FAILS(cholla_compressed_solve_refined(compressed, D, 1, b, N, x, N, NULL, NULL), CHOLLA_INVALID_FACTOR, "unusable");
  FAILS(cholla_compressed_precondition(compressed, D, N, b, x), CHOLLA_INVALID_FACTOR, "unusable");
  FAILS(cholla_compressed_refactor(compressed, changed(7, 2, NAN, LOWER)), CHOLLA_NOT_FINITE, "entry (8, 3)");
  FAILS(cholla_compressed_refactor(compressed, changed(7, 2, 1, BOTH)), CHOLLA_NOT_SYMMETRIC, "entry (8, 3)");
  FAILS(cholla_compressed_refactor(compressed, changed(20, 2, 1, LOWER)), CHOLLA_OUTSIDE_PATTERN, "entry (21, 3)");
  OK(cholla_compressed_refactor(compressed, a));
  FAILS(cholla_factor_solve(factor, D, 1, b, N, x, N), CHOLLA_INVALID_FACTOR, "unusable");
  AT(-1, -1);
  FAILS(cholla_factor_l(factor, &no_l), CHOLLA_INVALID_FACTOR, "unusable");
  FAILS(cholla_inverse_new(factor, &no_inverse), CHOLLA_INVALID_FACTOR, "unusable");
  FAILS(cholla_factor_refactor(factor, changed(7, 2, NAN, LOWER)), CHOLLA_NOT_FINITE, "entry (8, 3)");
  AT(7, 2);
  FAILS(cholla_factor_refactor(factor, changed(7, 2, 1, BOTH)), CHOLLA_NOT_SYMMETRIC, "entry (8, 3)");
  AT(7, 2);
  cholla_analysis *of_both = NULL;
  cholla_factor *from_both = NULL;
  OK(cholla_analysis_new(NULL, changed(7, 2, 1, BOTH), &of_both));
  OK(cholla_cholesky_new(of_both, a, &from_both));
  FAILS(cholla_factor_refactor_values(from_both, D, bad.stored, bad.values), CHOLLA_NOT_SYMMETRIC, "entry (8, 3)");
  cholla_factor_free(from_both);
  const dense in_single = model(CHOLLA_FLOAT, 0);
  const double tiny_shifts[N] = {1e-46};
  compress(&bad, &in_single, CHOLLA_FLOAT, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  INVALID(cholla_ldlt_new(NULL, of_both, &bad.view, tiny_shifts, &no_factor), "too small for single");
  cholla_analysis_free(of_both);
  FAILS(cholla_factor_refactor(factor, changed(20, 2, 1, LOWER)), CHOLLA_OUTSIDE_PATTERN, "entry (21, 3)");
  AT(20, 2);
  INVALID(cholla_factor_refactor_values(factor, D, good.stored - 1, good.values), "values of the matrix");
  OK(cholla_factor_refactor(factor, a));
  CHECK(cholla_factor_log_det(factor, &real) == CHOLLA_OK && real == log_det);

  OK(cholla_analysis_new(NULL, changed(6, 6, 0, LOWER), &no_analysis));
  FAILS(cholla_cholesky_new(no_analysis, &bad.view, &no_factor), CHOLLA_NOT_POSITIVE_DEFINITE, "no diagonal entry");
  AT(6, -1);
  cholla_analysis_free(no_analysis);
  OK(cholla_schur_refactor(schur, changed(6, 6, -1, LOWER)));
  FAILS(cholla_schur_refactor(schur, changed(6, 6, NAN, LOWER)), CHOLLA_NOT_FINITE, "entry (7, 7)");
  FAILS(cholla_schur_complement(schur, D, x, 2), CHOLLA_INVALID_FACTOR, "unusable");

  b[0] = 1, b[N + 4] = INFINITY;
  FAILS(cholla_factor_solve(factor, D, 2, b, N, b, N), CHOLLA_NOT_FINITE, "right-hand side");
  AT(4, 1);
  FAILS(cholla_compressed_solve_refined(compressed, D, 2, b, N, b, N, NULL, NULL), CHOLLA_NOT_FINITE, "right-hand side");
  AT(4, 1);
  CHECK(b[0] == 1 && b[1] == 0);

  /* The first equation reads 0 = 1. */
  dense singular = {{{0}}};
  for (int i = 1; i < N; i++) singular.at[i][i] = 1;
  compress(&bad, &singular, D, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  OK(cholla_factor_refactor(ldlt, &bad.view));
  FAILS(cholla_factor_solve_refined(ldlt, &bad.view, 1, b, N, b, N), CHOLLA_UNSUITABLE, "no solution");
  CHECK(b[0] == 1);

  /* Shifts hide the null pivot, and refinement then has nothing to converge to. */
  for (int i = 0; i < N; i++) x[i] = 1e-8;
  OK(cholla_ldlt_refactor_shifted(ldlt, &bad.view, x));
  FAILS(cholla_factor_solve_refined(ldlt, &bad.view, 1, b, N, b, N), CHOLLA_NOT_CONVERGED, "refinement");
  CHECK(b[0] == 1);
}

static void bad_options(void) {
  const int8_t signs[] = {1, 2};
  INVALID(cholla_options_set_threads(options, 0), "at least one");
  INVALID(cholla_options_set_threads(options, -2), "`threads` is negative");
  FAILS(cholla_options_set_threads(options, INT32_MAX), CHOLLA_RESOURCES, "threads");
  INVALID(cholla_options_set_reuse(options, -1), "`factorizations` is negative");
  INVALID(cholla_options_set_memory_limit(options, -1), "`bytes` is negative");
  INVALID(cholla_options_set_device_memory(options, -1), "`bytes` is negative");
  INVALID(cholla_options_set_device(options, "gpu"), "cuda:N");
  INVALID(cholla_options_set_ordering(options, "\xff"), "not UTF-8");
  INVALID(cholla_options_set_signs(options, 2, signs), "`signs[1]`");
  OK(cholla_options_set_signs(options, 1, signs));
  INVALID(cholla_ldlt_new(options, analysis, a, NULL, &no_factor), "signs: expected 24, found 1");
  OK(cholla_options_set_pivot_threshold(options, NAN));
  INVALID(cholla_ldlt_new(options, analysis, a, NULL, &no_factor), "pivot threshold");
  OK(cholla_options_set_given_ordering(options, N, memset(list, 0, sizeof list)));
  INVALID(cholla_analysis_new(options, a, &no_analysis), "invalid ordering");
  OK(cholla_options_set_ordering(options, "auto"));
  INVALID(cholla_options_set_compression_block_size(options, -1), "`columns` is negative");
  OK(cholla_options_set_compression_block_size(options, 8));
  INVALID(cholla_compressed_new(options, NULL, a, &no_compressed), "from 16 to 256");
  OK(cholla_options_set_compression_tolerance(options, NAN));
  INVALID(cholla_compressed_new(options, analysis, a, &no_compressed), "above 0 and at most 1");

  /* No machine has this GPU, and this matrix is too small to be worth any. */
  OK(cholla_options_set_device(options, "cuda:9999"));
  FAILS(cholla_analysis_new(options, a, &no_analysis), CHOLLA_DEVICE_ERROR, "no usable CUDA device");
  OK(cholla_options_set_device(options, "auto"));
  OK(cholla_options_set_device_memory(options, 1 << 30));
  OK(cholla_analysis_new(options, a, &no_analysis));
  OK(cholla_cholesky_new(no_analysis, a, &no_factor));
  CHECK(cholla_factor_device(no_factor, &count) == CHOLLA_OK && count == -1);
  cholla_factor_free(no_factor);
  cholla_analysis_free(no_analysis);

  OK(cholla_options_set_memory_limit(options, 100));
  OK(cholla_analysis_new(options, a, &no_analysis));
  FAILS(cholla_cholesky_new(no_analysis, a, &no_factor), CHOLLA_OUT_OF_MEMORY, "the limit is 100 bytes");
  FAILS(cholla_schur_new(options, a, 2, kept, &no_schur), CHOLLA_OUT_OF_MEMORY, "the limit is 100 bytes");
  cholla_analysis_free(no_analysis);
}

void test_errors(void) {
  const dense whole = model(D, 0);
  compress(&good, &whole, D, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  OK(cholla_options_new(&options));
  OK(cholla_analysis_new(NULL, a, &analysis));
  OK(cholla_cholesky_new(analysis, a, &factor));
  OK(cholla_ldlt_new(NULL, analysis, a, NULL, &ldlt));
  OK(cholla_schur_new(NULL, a, 2, kept, &schur));
  OK(cholla_inverse_new(factor, &inverse));
  OK(cholla_options_set_compression_block_size(options, 16));
  OK(cholla_compressed_new(options, analysis, a, &compressed));
  null_handles();
  null_arrays();
  sizes_and_types();
  bad_storage();
  bad_numbers();
  bad_options();
  cholla_options_free(options), cholla_analysis_free(analysis), cholla_factor_free(factor);
  cholla_factor_free(ldlt), cholla_schur_free(schur), cholla_inverse_free(inverse), cholla_compressed_free(compressed);
}
