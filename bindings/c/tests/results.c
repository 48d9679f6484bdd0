/* Every result, in every form of matrix, against dense arithmetic. */
#include "support.h"

enum { COLUMNS = 3, GAP = 99 };

/* B = A X for the X that `check_solution` expects, with GAP between its columns. */
static void right_side(cholla_scalar scalar, const dense *a, void *b, int ld) {
  for (int k = 0; k < COLUMNS; k++) {
    for (int i = 0; i < ld; i++) {
      number sum = 0;
      for (int j = 0; j < N && i < N; j++) sum += a->at[i][j] * some(scalar, j + 3 * k);
      put(scalar, b, i + k * ld, i < N ? sum : GAP);
    }
  }
}

static void check_solution(cholla_scalar scalar, const void *x, int ld) {
  for (int k = 0; k < COLUMNS; k++) {
    for (int i = 0; i < ld; i++) CHECK(near(scalar, get(scalar, x, i + k * ld), i < N ? some(scalar, i + 3 * k) : GAP));
  }
}

static void check_factor(cholla_scalar scalar, const cholla_factor *factor, const dense *a) {
  number b[COLUMNS * LD + 1], x[COLUMNS * N];
  right_side(scalar, a, b, LD);
  OK(cholla_factor_solve(factor, scalar, COLUMNS, b, LD, x, N));
  check_solution(scalar, x, N);
  OK(cholla_factor_solve(factor, scalar, COLUMNS, b, LD, b, LD));
  check_solution(scalar, b, LD);
  right_side(scalar, a, b, LD);
  OK(cholla_factor_solve(factor, scalar, COLUMNS, b, LD, b + 1, N));
  check_solution(scalar, b + 1, N);

  double found, expected;
  invert(*a, &expected);
  OK(cholla_factor_log_det(factor, &found));
  CHECK(near(scalar, found, expected));
}

/* P A P' = L D L', where no d stands for ones. */
static void check_l(const cholla_analysis *analysis, const cholla_factor *factor, const double *d, const dense *a) {
  cholla_matrix *l;
  int64_t rows[N];
  OK(cholla_analysis_permutation(analysis, N, rows));
  OK(cholla_factor_l(factor, &l));
  CHECK(l->order == N && l->index == CHOLLA_INT64 && l->layout == CHOLLA_COLUMNS);
  const int64_t *starts = l->starts, *indices = l->indices;
  dense product = {{{0}}};
  for (int k = 0; k < N; k++) {
    for (int64_t p = starts[k]; p < starts[k + 1]; p++) {
      for (int64_t q = starts[k]; q < starts[k + 1]; q++) {
        const number term = get(l->scalar, l->values, p) * conj(get(l->scalar, l->values, q));
        product.at[rows[indices[p]]][rows[indices[q]]] += d ? d[k] * term : term;
      }
    }
  }
  for (int at = 0; at < N * N; at++) CHECK(near(l->scalar, product.at[at / N][at % N], a->at[at / N][at % N]));
  cholla_l_free(l);
}

static void check_inverse(const cholla_inverse *inverse, const cholla_factor *factor, const sparse *s, const dense *a) {
  const cholla_scalar scalar = s->view.scalar;
  double log_det, diagonal[N];
  const dense z = invert(*a, &log_det);
  OK(cholla_inverse_diagonal(inverse, N, diagonal));
  for (int i = 0; i < N; i++) CHECK(near(scalar, diagonal[i], z.at[i][i]));

  number values[N * N];
  OK(cholla_inverse_on_pattern(inverse, &s->view, scalar, values));
  for (int at = 0; at < s->stored; at++) CHECK(near(scalar, get(scalar, values, at), z.at[s->row[at]][s->column[at]]));

  int64_t rows[N * N], columns[N * N];
  for (int at = 0; at < N * N; at++) rows[at] = at / N, columns[at] = at % N;
  OK(cholla_inverse_entries(inverse, factor, N * N, rows, columns, scalar, values));
  for (int at = 0; at < N * N; at++) CHECK(near(scalar, get(scalar, values, at), z.at[at / N][at % N]));
}

/* The estimate is a lower bound that is seldom far off. */
static void check_condition(double estimate, const dense *a) {
  double log_det, norms[2] = {0, 0};
  const dense z = invert(*a, &log_det);
  for (int i = 0; i < N; i++) {
    double sums[2] = {0, 0};
    for (int j = 0; j < N; j++) sums[0] += cabs(a->at[i][j]), sums[1] += cabs(z.at[i][j]);
    norms[0] = fmax(norms[0], sums[0]), norms[1] = fmax(norms[1], sums[1]);
  }
  CHECK(estimate < 1.001 * norms[0] * norms[1] && estimate > norms[0] * norms[1] / 3);
}

static void cholesky(cholla_scalar scalar, cholla_index index, cholla_layout layout, part kept) {
  static sparse s;
  dense a = model(scalar, 0);
  cholla_analysis *analysis;
  cholla_factor *factor;
  cholla_inverse *inverse;
  compress(&s, &a, scalar, index, layout, kept);
  OK(cholla_analysis_new(NULL, &s.view, &analysis));
  OK(cholla_cholesky_new(analysis, &s.view, &factor));
  check_l(analysis, factor, NULL, &a);
  cholla_analysis_free(analysis);
  check_factor(scalar, factor, &a);
  double condition;
  OK(cholla_factor_condition(factor, &s.view, &condition));
  check_condition(condition, &a);
  OK(cholla_inverse_new(factor, &inverse));
  check_inverse(inverse, factor, &s, &a);

  a.at[4][4] += 2;
  compress(&s, &a, scalar, index, layout, kept);
  OK(cholla_factor_refactor_values(factor, scalar, s.stored, s.values));
  check_factor(scalar, factor, &a);

  /* An assembler may drop a zero. */
  a.at[7][2] = a.at[2][7] = 0;
  compress(&s, &a, scalar, index, layout, kept);
  OK(cholla_factor_refactor(factor, &s.view));
  check_factor(scalar, factor, &a);
  OK(cholla_inverse_recompute(inverse, factor));
  check_inverse(inverse, factor, &s, &a);
  cholla_factor_free(factor);
  cholla_inverse_free(inverse);
}

static void check_pivots(const cholla_factor *factor, int64_t negative, int64_t replaced) {
  int64_t found_positive, found_negative, found_replaced;
  OK(cholla_ldlt_inertia(factor, &found_positive, &found_negative));
  OK(cholla_ldlt_perturbed_pivots(factor, &found_replaced));
  CHECK(found_positive == N - negative && found_negative == negative && found_replaced == replaced);
}

static void check_refined(const cholla_factor *factor, const sparse *s, const dense *a) {
  number b[COLUMNS * LD];
  right_side(s->view.scalar, a, b, LD);
  OK(cholla_factor_solve_refined(factor, &s->view, COLUMNS, b, LD, b, LD));
  check_solution(s->view.scalar, b, LD);
}

/* For a factor of a nearby matrix, whose first solution needs several steps of refinement. */
static void check_within(const cholla_factor *factor, const sparse *s, const dense *a) {
  number b[COLUMNS * LD], x[COLUMNS * LD];
  int64_t steps;
  double error;
  right_side(s->view.scalar, a, b, LD);
  OK(cholla_ldlt_solve_within(factor, &s->view, COLUMNS, b, LD, x, LD, 0, 0, &steps, &error));
  CHECK(steps == 0 && error > 1e-4);
  OK(cholla_ldlt_solve_within(factor, &s->view, COLUMNS, b, LD, x, LD, 1e-4, 50, &steps, &error));
  CHECK(steps > 0 && error <= 1e-4);
  OK(cholla_ldlt_solve_within(factor, &s->view, COLUMNS, b, LD, b, LD, 0, 50, NULL, NULL));
  check_solution(s->view.scalar, b, LD);
}

static void ldlt(cholla_scalar scalar) {
  static sparse s;
  const dense a = model(scalar, 7);
  cholla_analysis *analysis;
  cholla_factor *factor;
  double d[N], shifts[N];
  compress(&s, &a, scalar, CHOLLA_INT32, CHOLLA_ROWS, UPPER);
  OK(cholla_analysis_new(NULL, &s.view, &analysis));
  OK(cholla_ldlt_new(NULL, analysis, &s.view, NULL, &factor));
  check_factor(scalar, factor, &a);
  check_pivots(factor, 7, 0);
  OK(cholla_ldlt_verify_inertia(factor, &s.view));
  double condition, deviation;
  OK(cholla_factor_condition(factor, &s.view, &condition));
  check_condition(condition, &a);
  OK(cholla_ldlt_check_inertia(factor, &s.view, &deviation));
  CHECK(deviation < 1e-4);
  OK(cholla_ldlt_d(factor, N, d));
  check_l(analysis, factor, d, &a);

  dense shifted = a;
  for (int i = 0; i < N; i++) shifted.at[i][i] += shifts[i] = i / 64.0;
  OK(cholla_ldlt_refactor_shifted(factor, &s.view, shifts));
  check_factor(scalar, factor, &shifted);
  check_refined(factor, &s, &a);
  OK(cholla_factor_refactor_values(factor, scalar, s.stored, s.values));
  check_factor(scalar, factor, &a);
  cholla_factor_free(factor);
  OK(cholla_ldlt_new(NULL, analysis, &s.view, shifts, &factor));
  check_factor(scalar, factor, &shifted);
  cholla_factor_free(factor);

  /* One sign is wrong, so its pivot is replaced, and only refinement finds the solution. */
  cholla_options *options;
  int8_t signs[N] = {[0] = 1, [3] = -1, [N - 1] = -1};
  OK(cholla_options_new(&options));
  OK(cholla_options_set_signs(options, N, signs));
  OK(cholla_ldlt_new(options, analysis, &s.view, NULL, &factor));
  check_pivots(factor, 8, 1);
  check_within(factor, &s, &a);
  check_refined(factor, &s, &a);
  FAILS(cholla_ldlt_verify_inertia(factor, &s.view), CHOLLA_UNSUITABLE, "in doubt");
  CHECK(cholla_error_row() == 3);
  FAILS(cholla_ldlt_check_inertia(factor, &s.view, &deviation), CHOLLA_UNSUITABLE, "in doubt");
  cholla_factor_free(factor);
  cholla_options_free(options);
  cholla_analysis_free(analysis);
}

static void schur(cholla_scalar scalar) {
  enum { KEPT = 3, LDS = KEPT + 1 };
  static sparse s;
  const int64_t kept[KEPT] = {N - 1, 2, 9};
  dense a = model(scalar, 0);
  cholla_schur *schur;
  compress(&s, &a, scalar, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  OK(cholla_schur_new(NULL, &s.view, KEPT, kept, &schur));
  a = model(scalar, 1);
  compress(&s, &a, scalar, CHOLLA_INT64, CHOLLA_COLUMNS, LOWER);
  OK(cholla_schur_refactor(schur, &s.view));

  /* A diagonal entry of A11 in the place of the kept rows changes neither its norm nor that of its inverse. */
  dense interior = a;
  for (int k = 0; k < KEPT; k++) {
    for (int i = 0; i < N; i++) interior.at[kept[k]][i] = interior.at[i][kept[k]] = 0;
    interior.at[kept[k]][kept[k]] = a.at[0][0];
  }
  double condition;
  OK(cholla_schur_condition(schur, &s.view, &condition));
  check_condition(condition, &interior);

  /* S is the inverse of the kept part of inv(A), and takes the kept part of X to the condensed B. */
  double log_det;
  const dense z = invert(a, &log_det);
  number complement[KEPT * LDS], b[COLUMNS * LD], condensed[COLUMNS * LDS], y[COLUMNS * KEPT];
  right_side(scalar, &a, b, LD);
  OK(cholla_schur_complement(schur, scalar, complement, LDS));
  OK(cholla_schur_condense(schur, scalar, COLUMNS, b, LD, condensed, LDS));
  for (int i = 0; i < KEPT; i++) {
    for (int k = 0; k < COLUMNS; k++) {
      number identity = 0, product = 0;
      for (int j = 0; j < KEPT; j++) {
        identity += get(scalar, complement, i + j * LDS) * z.at[kept[j]][kept[k]];
        product += get(scalar, complement, i + j * LDS) * some(scalar, (int)kept[j] + 3 * k);
      }
      CHECK(near(scalar, identity, i == k) && near(scalar, get(scalar, condensed, i + k * LDS), product));
      put(scalar, y, i + k * KEPT, some(scalar, (int)kept[i] + 3 * k));
    }
  }
  OK(cholla_schur_expand(schur, scalar, COLUMNS, b, LD, y, KEPT, b, LD));
  check_solution(scalar, b, LD);
  cholla_schur_free(schur);
}

/* The figures of an analysis are those of eliminating its pattern in its order. */
static int64_t check_figures(const cholla_options *options, const dense *a) {
  static sparse s;
  cholla_analysis *analysis;
  int64_t rows[N], nnz_l, bytes, half, entries = 0, squares = 0;
  double flops;
  compress(&s, a, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_COLUMNS, BOTH);
  s.view.values = NULL;
  OK(cholla_analysis_new(options, &s.view, &analysis));
  OK(cholla_analysis_permutation(analysis, N, rows));
  dense filled = *a;
  for (int k = 0; k < N; k++) {
    int64_t count = 0;
    for (int i = k; i < N; i++) {
      if (filled.at[rows[i]][rows[k]] == 0) continue;
      count++;
      for (int j = k; j < N; j++) filled.at[rows[i]][rows[j]] += 8 * (filled.at[rows[j]][rows[k]] != 0);
    }
    entries += count, squares += count * count;
  }
  OK(cholla_analysis_nnz_l(analysis, &nnz_l));
  OK(cholla_analysis_flops(analysis, &flops));
  OK(cholla_analysis_factor_bytes(analysis, CHOLLA_COMPLEX_DOUBLE, &bytes));
  OK(cholla_analysis_factor_bytes(analysis, CHOLLA_FLOAT, &half));
  CHECK(nnz_l == entries && flops == squares && bytes >= 16 * nnz_l && half >= 4 * nnz_l && half < bytes);
  cholla_analysis_free(analysis);
  return nnz_l;
}

/* An arrow fills whole if its first row goes first, and not at all if that goes last. */
static void orderings(void) {
  dense arrow = {{{0}}};
  int64_t backwards[N];
  for (int i = 0; i < N; i++) arrow.at[i][i] = arrow.at[0][i] = arrow.at[i][0] = 1, backwards[i] = N - 1 - i;
  cholla_options *options;
  OK(cholla_options_new(&options));
  OK(cholla_options_set_reuse(options, 100));
  const char *names[] = {"auto", "amd", "nd"};
  for (int k = 0; k < 3; k++) {
    OK(cholla_options_set_ordering(options, names[k]));
    CHECK(check_figures(options, &arrow) == 2 * N - 1);
  }
  OK(cholla_options_set_ordering(options, "natural"));
  FAILS(cholla_options_set_ordering(options, "best"), CHOLLA_INVALID_ARGUMENT, "\"best\", not auto");
  CHECK(check_figures(options, &arrow) == N * (N + 1) / 2);
  OK(cholla_options_set_given_ordering(options, N, backwards));
  CHECK(check_figures(options, &arrow) == 2 * N - 1);
  cholla_options_free(options);
}

/* The second pivot of [1 1; 1 1 + small] is `small`. */
static void small_pivots(void) {
  const int32_t starts[] = {0, 2, 3}, rows[] = {0, 1, 1};
  double values[] = {1, 1, 1 + 0x1p-10}, d[2];
  const cholla_matrix a = {2, starts, rows, values, CHOLLA_DOUBLE, CHOLLA_INT32, CHOLLA_COLUMNS};
  cholla_options *options;
  cholla_analysis *analysis;
  cholla_factor *factor;
  int64_t row, order[2];
  OK(cholla_options_new(&options));
  OK(cholla_options_set_pivot_threshold(options, 0.01));
  OK(cholla_options_set_pivot_replacement(options, 0.25));
  OK(cholla_analysis_new(options, &a, &analysis));
  OK(cholla_ldlt_new(options, analysis, &a, NULL, &factor));
  OK(cholla_ldlt_d(factor, 2, d));
  CHECK(fabs(d[1] - 0.25) < 0.001);
  cholla_factor_free(factor);

  OK(cholla_cholesky_new(analysis, &a, &factor));
  CHECK(cholla_cholesky_weak_pivot_row(factor, &row) == CHOLLA_OK && row == -1);
  values[2] = 1 + 0x1p-50;
  CHECK(cholla_factor_refactor(factor, &a) == CHOLLA_NOT_POSITIVE_DEFINITE);
  cholla_factor_free(factor);
  cholla_analysis_free(analysis);

  OK(cholla_options_set_allow_singular(options, 1));
  OK(cholla_analysis_new(options, &a, &analysis));
  OK(cholla_cholesky_new(analysis, &a, &factor));
  OK(cholla_analysis_permutation(analysis, 2, order));
  CHECK(cholla_cholesky_weak_pivot_row(factor, &row) == CHOLLA_OK && row == order[1]);
  cholla_factor_free(factor);
  cholla_analysis_free(analysis);
  cholla_options_free(options);
}

static void empty(void) {
  const int64_t start = 0;
  const cholla_matrix a = {0, &start, NULL, NULL, CHOLLA_DOUBLE, CHOLLA_INT64, CHOLLA_COLUMNS};
  cholla_analysis *analysis;
  cholla_factor *factor;
  double log_det;
  OK(cholla_analysis_new(NULL, &a, &analysis));
  OK(cholla_analysis_permutation(analysis, 0, NULL));
  OK(cholla_cholesky_new(analysis, &a, &factor));
  OK(cholla_factor_solve(factor, CHOLLA_DOUBLE, 2, NULL, 0, NULL, 0));
  CHECK(cholla_factor_log_det(factor, &log_det) == CHOLLA_OK && log_det == 0);
  cholla_factor_free(factor);
  cholla_analysis_free(analysis);
}

void test_results(void) {
  for (cholla_scalar scalar = CHOLLA_FLOAT; scalar <= CHOLLA_COMPLEX_DOUBLE; scalar++) {
    for (int form = 0; form < 12; form++) {
      cholesky(scalar, form % 2 ? CHOLLA_INT32 : CHOLLA_INT64, form / 2 % 2 ? CHOLLA_ROWS : CHOLLA_COLUMNS, form / 4);
    }
    ldlt(scalar);
    schur(scalar);
  }
  orderings();
  small_pivots();
  empty();
}
