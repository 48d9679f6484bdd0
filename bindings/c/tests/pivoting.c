/* LDLT with threshold pivoting, against dense arithmetic. */
#include "support.h"

enum { HALF = N / 2 };

#define INVALID(call, words) FAILS(call, CHOLLA_INVALID_ARGUMENT, words)

static sparse s;

static int is_complex(cholla_scalar scalar) { return scalar == CHOLLA_COMPLEX_FLOAT || scalar == CHOLLA_COMPLEX_DOUBLE; }

/* [0 B'; B 0] for a diagonally dominant B, so that half of the eigenvalues of a Hermitian one are negative. */
static dense saddle(cholla_scalar scalar, int symmetric) {
  dense a = {{{0}}};
  for (int i = 0; i < HALF; i++) {
    for (int j = i > 2 ? i - 2 : 0; j <= i; j++) {
      a.at[HALF + i][j] = some(scalar, i + 3 * j) + (i == j ? 3 : 0);
      a.at[j][HALF + i] = symmetric ? a.at[HALF + i][j] : conj(a.at[HALF + i][j]);
    }
  }
  return a;
}

static cholla_factor *factor_of(const cholla_options *options) {
  cholla_analysis *analysis;
  cholla_factor *factor;
  OK(cholla_analysis_new(options, &s.view, &analysis));
  OK(cholla_ldlt_new(options, analysis, &s.view, NULL, &factor));
  cholla_analysis_free(analysis);
  return factor;
}

static dense expanded(cholla_matrix *matrix) {
  const int64_t *starts = matrix->starts, *rows = matrix->indices;
  dense a = {{{0}}};
  for (int j = 0; j < N; j++) {
    for (int64_t at = starts[j]; at < starts[j + 1]; at++) a.at[rows[at]][j] = get(matrix->scalar, matrix->values, at);
  }
  cholla_l_free(matrix);
  return a;
}

/* P A P' = L D L'. */
static void check_parts(const cholla_factor *factor, const dense *a, int symmetric) {
  cholla_matrix *lower, *blocks;
  int64_t rows[N], pairs, entries, bytes;
  OK(cholla_ldlt_permutation(factor, N, rows));
  OK(cholla_ldlt_l(factor, &lower));
  OK(cholla_ldlt_block_diagonal(factor, &blocks));
  OK(cholla_ldlt_two_by_two_pivots(factor, &pairs));
  OK(cholla_ldlt_stored_entries(factor, &entries));
  OK(cholla_ldlt_factor_bytes(factor, &bytes));
  CHECK(((const int64_t *)blocks->starts)[N] == N + 2 * pairs);
  CHECK(entries >= ((const int64_t *)lower->starts)[N] && bytes >= 4 * entries);
  const dense l = expanded(lower), d = expanded(blocks);
  for (int i = 0; i < N; i++) {
    for (int j = 0; j < N; j++) {
      number sum = 0;
      for (int p = 0; p < N; p++) {
        for (int q = 0; q < N; q++) sum += l.at[i][p] * d.at[p][q] * (symmetric ? l.at[j][q] : conj(l.at[j][q]));
      }
      CHECK(near(s.view.scalar, sum, a->at[rows[i]][rows[j]]));
    }
  }
}

static void check_product(const dense *a, const void *x, const void *b) {
  for (int i = 0; i < N; i++) {
    number sum = 0;
    for (int j = 0; j < N; j++) sum += a->at[i][j] * get(s.view.scalar, x, j);
    CHECK(near(s.view.scalar, sum, b ? get(s.view.scalar, b, i) : 0));
  }
}

static void check_factor(const cholla_factor *factor, const dense *a, int symmetric) {
  const cholla_scalar scalar = s.view.scalar;
  number b[N], x[N], sign, expected_sign;
  double log_det, expected_log_det;
  int32_t is_symmetric;
  int64_t rank, positive, negative, zero;
  for (int i = 0; i < N; i++) put(scalar, b, i, some(scalar, i));
  OK(cholla_factor_solve(factor, scalar, 1, b, N, x, N));
  check_product(a, x, b);
  OK(cholla_factor_solve_refined(factor, &s.view, 1, b, N, x, N));
  check_product(a, x, b);
  check_parts(factor, a, symmetric);

  invert_with_sign(*a, &expected_log_det, &expected_sign);
  OK(cholla_factor_log_det(factor, &log_det));
  OK(cholla_ldlt_determinant_sign(factor, scalar, &sign));
  CHECK(near(scalar, log_det, expected_log_det) && near(scalar, get(scalar, &sign, 0), expected_sign));
  CHECK(cholla_ldlt_rank(factor, &rank) == CHOLLA_OK && rank == N);
  CHECK(cholla_ldlt_is_complex_symmetric(factor, &is_symmetric) == CHOLLA_OK && is_symmetric == symmetric);
  if (symmetric) {
    INVALID(cholla_ldlt_inertia_with_zeros(factor, &positive, &negative, &zero), "no inertia");
    return;
  }
  OK(cholla_ldlt_inertia_with_zeros(factor, &positive, &negative, &zero));
  CHECK(positive == HALF && negative == HALF && zero == 0);
  CHECK(cholla_ldlt_inertia(factor, &positive, &negative) == CHOLLA_OK && positive == HALF && negative == HALF);
}

static void check_inverse(const cholla_inverse *inverse, const cholla_factor *factor, const dense *a, int symmetric) {
  const cholla_scalar scalar = s.view.scalar;
  double log_det, real[N];
  number values[N * N];
  int64_t rows[N], columns[N];
  const dense z = invert(*a, &log_det);
  OK(cholla_inverse_on_pattern(inverse, &s.view, scalar, values));
  for (int k = 0; k < s.stored; k++) CHECK(near(scalar, get(scalar, values, k), z.at[s.row[k]][s.column[k]]));
  for (int i = 0; i < N; i++) rows[i] = i, columns[i] = N - 1 - i;
  OK(cholla_inverse_entries(inverse, factor, N, rows, columns, scalar, values));
  for (int i = 0; i < N; i++) CHECK(near(scalar, get(scalar, values, i), z.at[i][N - 1 - i]));
  OK(cholla_inverse_complex_diagonal(inverse, scalar, N, values));
  for (int i = 0; i < N; i++) CHECK(near(scalar, get(scalar, values, i), z.at[i][i]));
  if (symmetric) {
    INVALID(cholla_inverse_diagonal(inverse, N, real), "cholla_inverse_complex_diagonal");
    return;
  }
  OK(cholla_inverse_diagonal(inverse, N, real));
  for (int i = 0; i < N; i++) CHECK(near(scalar, real[i], z.at[i][i]));
}

/* Two triangles need no mark, and one needs that of its layout. */
static void no_diagonal(cholla_scalar scalar, int marked, int by_rows, part kept) {
  const int symmetric = marked && is_complex(scalar);
  const cholla_layout layout = marked && kept != BOTH ? (by_rows ? CHOLLA_SYMMETRIC_ROWS : CHOLLA_SYMMETRIC_COLUMNS)
                                                      : (by_rows ? CHOLLA_ROWS : CHOLLA_COLUMNS);
  const dense a = saddle(scalar, symmetric);
  compress(&s, &a, scalar, CHOLLA_INT32, layout, kept);
  cholla_factor *factor = factor_of(NULL);
  check_factor(factor, &a, symmetric);
  OK(cholla_factor_refactor_values(factor, scalar, s.stored, s.values));
  check_factor(factor, &a, symmetric);

  /* The calls that promise a diagonal D in the analysed order refuse. */
  cholla_matrix *l;
  double d[N];
  INVALID(cholla_factor_l(factor, &l), "cholla_ldlt_permutation, cholla_ldlt_l and cholla_ldlt_block_diagonal");
  INVALID(cholla_ldlt_d(factor, N, d), "cholla_ldlt_block_diagonal");

  /* Shifts in one block give the inverse a diagonal. */
  cholla_inverse *inverse;
  dense shifted = a;
  OK(cholla_inverse_new(factor, &inverse));
  check_inverse(inverse, factor, &a, symmetric);
  for (int i = 0; i < N; i++) shifted.at[i][i] = d[i] = i < HALF ? i % 3 : 0;
  OK(cholla_ldlt_refactor_shifted(factor, &s.view, d));
  OK(cholla_inverse_recompute(inverse, factor));
  check_inverse(inverse, factor, &shifted, symmetric);
  cholla_inverse_free(inverse);
  cholla_factor_free(factor);
}

/* S is the inverse of the kept part of inv(A). With an odd number of rows, A11 would be singular. */
static void schur(cholla_scalar scalar, int symmetric) {
  enum { KEPT = 4 };
  const int64_t kept[KEPT] = {N - 1, 2, HALF - 1, HALF + 2};
  const dense a = saddle(scalar, symmetric);
  cholla_schur *schur;
  double log_det;
  number complement[KEPT * KEPT], b[N], x[N], y[KEPT];
  const dense z = invert(a, &log_det);
  compress(&s, &a, scalar, CHOLLA_INT32, symmetric ? CHOLLA_SYMMETRIC_COLUMNS : CHOLLA_COLUMNS, LOWER);
  FAILS(cholla_schur_new(NULL, &s.view, KEPT - 1, kept, &schur), CHOLLA_UNSUITABLE, "singular");
  OK(cholla_schur_new(NULL, &s.view, KEPT, kept, &schur));
  OK(cholla_schur_complement(schur, scalar, complement, KEPT));
  for (int i = 0; i < KEPT; i++) {
    for (int k = 0; k < KEPT; k++) {
      number sum = 0;
      for (int j = 0; j < KEPT; j++) sum += get(scalar, complement, i + j * KEPT) * z.at[kept[j]][kept[k]];
      CHECK(near(scalar, sum, i == k));
    }
  }
  for (int i = 0; i < N; i++) put(scalar, b, i, i == 1);
  for (int i = 0; i < KEPT; i++) put(scalar, y, i, z.at[kept[i]][1]);
  OK(cholla_schur_expand(schur, scalar, 1, b, N, y, KEPT, x, N));
  check_product(&a, x, b);
  cholla_schur_free(schur);
}

static void singular(cholla_scalar scalar) {
  dense a = saddle(scalar, 0);
  for (int i = 0; i < N; i++) a.at[3][i] = a.at[4][i], a.at[i][3] = a.at[i][4];
  compress(&s, &a, scalar, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  cholla_factor *factor = factor_of(NULL);
  int64_t rank, positive, negative, zero;
  number b[N], x[N], z[2 * LD], sign = 1;
  double log_det;
  CHECK(cholla_ldlt_rank(factor, &rank) == CHOLLA_OK && rank == N - 2);
  OK(cholla_ldlt_inertia_with_zeros(factor, &positive, &negative, &zero));
  CHECK(positive == HALF - 1 && negative == HALF - 1 && zero == 2);
  INVALID(cholla_ldlt_inertia(factor, &positive, &negative), "cholla_ldlt_inertia_with_zeros");
  CHECK(cholla_factor_log_det(factor, &log_det) == CHOLLA_OK && log_det == -INFINITY);
  CHECK(cholla_ldlt_determinant_sign(factor, scalar, &sign) == CHOLLA_OK && get(scalar, &sign, 0) == 0);

  cholla_inverse *inverse;
  FAILS(cholla_inverse_new(factor, &inverse), CHOLLA_UNSUITABLE, "singular");
  CHECK(cholla_error_row() == 3 || cholla_error_row() == 4);
  INVALID(cholla_ldlt_null_space(factor, scalar, 1, z, LD), "has dimension 2");
  OK(cholla_ldlt_null_space(factor, scalar, 2, z, LD));
  for (int k = 0; k < 2; k++) {
    double size = 0;
    for (int i = 0; i < N; i++) size = fmax(size, cabs(get(scalar, z, k * LD + i)));
    for (int i = 0; i < N; i++) put(scalar, x, i, get(scalar, z, k * LD + i) / size);
    CHECK(size >= 1);
    check_product(&a, x, NULL);
  }

  for (int i = 0; i < N; i++) put(scalar, b, i, a.at[i][0] + a.at[i][N - 1]);
  OK(cholla_factor_solve(factor, scalar, 1, b, N, x, N));
  check_product(&a, x, b);
  memcpy(x, b, sizeof b);
  OK(cholla_ldlt_generalized_inverse(factor, scalar, 1, x, N, x, N));
  check_product(&a, x, b);

  /* Equal rows with unequal right-hand sides. */
  put(scalar, b, 3, 8);
  FAILS(cholla_factor_solve(factor, scalar, 1, b, N, b, N), CHOLLA_UNSUITABLE, "no solution");
  CHECK((cholla_error_row() == 3 || cholla_error_row() == 4) && cholla_error_column() == 0 && get(scalar, b, 3) == 8);
  OK(cholla_ldlt_generalized_inverse(factor, scalar, 1, b, N, x, N));
  cholla_factor_free(factor);
}

/* The first pivot of [1/16 1; 1 1] passes a threshold of 0.01, and not one of 0.5. */
static void thresholds(void) {
  const int32_t starts[] = {0, 2, 3}, rows[] = {0, 1, 1};
  double values[] = {0.0625, 1, 1}, d[2];
  int64_t count, order[2];
  const cholla_matrix a = {2, starts, rows, values, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_COLUMNS};
  cholla_options *options;
  OK(cholla_options_new(&options));
  OK(cholla_options_set_ordering(options, "natural"));
  OK(cholla_options_set_stability_threshold(options, 0.5));
  OK(cholla_options_set_null_threshold(options, 1e-4));
  s.view = a;
  cholla_factor *factor = factor_of(options);
  INVALID(cholla_ldlt_d(factor, 2, d), "cholla_ldlt_permutation");
  INVALID(cholla_ldlt_set_stability_threshold(factor, 0.75), "at most 0.5");
  OK(cholla_ldlt_set_stability_threshold(factor, 0.01));
  OK(cholla_factor_refactor(factor, &a));
  CHECK(cholla_ldlt_d(factor, 2, d) == CHOLLA_OK && near(CHOLLA_DOUBLE, d[0], 0.0625) && near(CHOLLA_DOUBLE, d[1], -15));
  CHECK(cholla_ldlt_permutation(factor, 2, order) == CHOLLA_OK && order[0] == 0);
  CHECK(cholla_ldlt_delayed_pivots(factor, &count) == CHOLLA_OK && count == 0);

  values[0] = 1 + 1e-6;
  OK(cholla_factor_refactor(factor, &a));
  CHECK(cholla_ldlt_rank(factor, &count) == CHOLLA_OK && count == 1);
  cholla_factor_free(factor);
  factor = factor_of(NULL);
  CHECK(cholla_ldlt_rank(factor, &count) == CHOLLA_OK && count == 2);
  cholla_factor_free(factor);

  cholla_analysis *analysis;
  OK(cholla_analysis_new(NULL, &a, &analysis));
  OK(cholla_options_set_pivot_threshold(options, 0.01));
  INVALID(cholla_ldlt_new(options, analysis, &a, NULL, &factor), "it is for threshold pivoting");
  cholla_analysis_free(analysis);
  cholla_options_free(options);
}

/* Cholesky for a definite matrix, and else LDLT with the options of a copy. */
static void choice(cholla_scalar scalar, int negative) {
  const dense a = model(scalar, negative);
  cholla_options *options, *copy;
  cholla_analysis *analysis;
  cholla_factor *factor;
  int32_t is_ldlt;
  int64_t positive, found;
  double log_det, expected;
  compress(&s, &a, scalar, CHOLLA_INT32, CHOLLA_ROWS, BOTH);
  invert(a, &expected);
  OK(cholla_options_new(&options));
  OK(cholla_options_set_stability_threshold(options, 0.9));
  OK(cholla_options_copy(options, &copy));
  OK(cholla_options_set_stability_threshold(options, 0.1));
  OK(cholla_analysis_new(NULL, &s.view, &analysis));
  if (negative) INVALID(cholla_cholesky_or_ldlt_new(copy, analysis, &s.view, &is_ldlt, &factor), "threshold");
  INVALID(cholla_cholesky_or_ldlt_new(options, analysis, &s.view, NULL, &factor), "`is_ldlt` is null");
  OK(cholla_cholesky_or_ldlt_new(options, analysis, &s.view, &is_ldlt, &factor));
  CHECK(is_ldlt == (negative > 0));
  CHECK(cholla_factor_log_det(factor, &log_det) == CHOLLA_OK && near(scalar, log_det, expected));
  if (is_ldlt) CHECK(cholla_ldlt_inertia(factor, &positive, &found) == CHOLLA_OK && found == negative);
  else CHECK(cholla_cholesky_weak_pivot_row(factor, &found) == CHOLLA_OK && found == -1);
  cholla_factor_free(factor);
  cholla_analysis_free(analysis);
  cholla_options_free(copy);
  cholla_options_free(options);
}

void test_pivoting(void) {
  for (cholla_scalar scalar = CHOLLA_FLOAT; scalar <= CHOLLA_COMPLEX_DOUBLE; scalar++) {
    for (int form = 0; form < 12; form++) no_diagonal(scalar, form % 2, form / 2 % 2, form / 4);
    choice(scalar, 0);
    choice(scalar, 5);
    singular(scalar);
    schur(scalar, 0);
    if (is_complex(scalar)) schur(scalar, 1);
  }
  thresholds();
}
