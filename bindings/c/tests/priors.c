/* Semidefinite factors and constraints, against dense inverses. */
#include "support.h"

/* The Laplacian of a ring with chords. */
static dense laplacian(void) {
  dense a = {{{0}}};
  for (int i = 0; i < N; i++) {
    for (int step = 1; step < 8; step += 3) {
      const int j = (i + step) % N;
      a.at[i][i] += 1, a.at[j][j] += 1, a.at[i][j] -= 1, a.at[j][i] -= 1;
    }
  }
  return a;
}

/* Whether X X' is the covariance, for the draws X that the identity became, less their centre. */
static int has_covariance(cholla_scalar scalar, const void *x, const void *centre, const dense *covariance) {
  for (int i = 0; i < N * N; i++) {
    number sum = 0;
    for (int k = 0; k < N; k++)
      sum += (get(scalar, x, i / N + k * LD) - get(scalar, centre, i / N)) *
             conj(get(scalar, x, i % N + k * LD) - get(scalar, centre, i % N));
    if (!near(scalar, sum, covariance->at[i / N][i % N])) return 0;
  }
  return 1;
}

static void test_scalar(cholla_scalar scalar) {
  static sparse a;
  static number identity[N * LD], x[N * LD], zeros[N];
  /* Adding the projection on the constants makes the null eigenvalue one. */
  dense whole = laplacian();
  compress(&a, &whole, scalar, CHOLLA_INT32, CHOLLA_COLUMNS, LOWER);
  for (int i = 0; i < N * N; i++) whole.at[i / N][i % N] += 1.0 / N;
  double log_det, found, variances[N];
  dense covariance = invert(whole, &log_det);
  for (int i = 0; i < N * N; i++) covariance.at[i / N][i % N] -= 1.0 / N;
  for (int i = 0; i < N * LD; i++) put(scalar, identity, i, i % LD == i / LD);

  cholla_analysis *analysis;
  cholla_factor *factor, *other;
  cholla_inverse *inverse;
  int64_t rank;
  OK(cholla_analysis_new(NULL, &a.view, &analysis));
  OK(cholla_semidefinite_new(analysis, &a.view, 0, &factor));
  OK(cholla_semidefinite_rank(factor, &rank));
  OK(cholla_semidefinite_log_pseudo_det(factor, &found));
  CHECK(rank == N - 1 && near(scalar, found, log_det));
  OK(cholla_factor_sample(factor, scalar, N, identity, LD, x, LD));
  CHECK(has_covariance(scalar, x, zeros, &covariance));
  OK(cholla_semidefinite_solve_minimum_norm(factor, scalar, 1, identity, LD, x, LD));
  OK(cholla_inverse_new(factor, &inverse));
  OK(cholla_inverse_diagonal(inverse, N, variances));
  for (int i = 0; i < N; i++)
    CHECK(near(scalar, variances[i], covariance.at[i][i]) && near(scalar, get(scalar, x, i), covariance.at[i][0]));
  cholla_inverse_free(inverse);

  /* The mean of the unknowns is 2. The dense C has a leading dimension of 2. */
  number c[2 * N], e[2];
  int64_t starts[] = {0, N}, indices[N];
  for (int i = 0; i < 2 * N; i++) put(scalar, c, i, 3), indices[i / 2] = i / 2;
  put(scalar, e, 0, 6 * N), put(scalar, e, 1, 0);
  cholla_constrained *fields[2], *refused;
  OK(cholla_constrained_new(factor, scalar, 1, c, 2, e, &fields[0]));
  OK(cholla_constrained_new_sparse(factor, scalar, 1, starts, indices, c, e, &fields[1]));
  for (int k = 0; k < 2; k++) {
    OK(cholla_constrained_log_det(fields[k], factor, &found));
    CHECK(near(scalar, found, log_det));
    OK(cholla_constrained_sample(fields[k], factor, scalar, NULL, N, identity, LD, x, LD));
    number mean[N], draw[N] = {0};
    OK(cholla_constrained_mean(fields[k], factor, scalar, 1, zeros, N, mean, N));
    CHECK(has_covariance(scalar, x, mean, &covariance));
    OK(cholla_constrained_mean(fields[k], factor, scalar, 1, identity, LD, mean, N));
    OK(cholla_constrained_sample(fields[k], factor, scalar, identity, 1, draw, N, draw, N));
    for (int i = 0; i < N; i++)
      CHECK(near(scalar, get(scalar, mean, i), 2 + covariance.at[i][0]) && near(scalar, get(scalar, draw, i), 2 + covariance.at[i][0]));
  }
  FAILS(cholla_constrained_new(factor, scalar, 2, c, 2, e, &refused), CHOLLA_UNSUITABLE, "not independent");
  CHECK(cholla_error_row() == 1 && !refused);
  FAILS(cholla_constrained_new(factor, scalar, 0, NULL, 0, NULL, &refused), CHOLLA_UNSUITABLE, "improper");
  indices[3] = N;
  FAILS(cholla_constrained_new_sparse(factor, scalar, 1, starts, indices, c, e, &refused), CHOLLA_INVALID_STORAGE, "index");
  OK(cholla_ldlt_new(NULL, analysis, &a.view, NULL, &other));
  FAILS(cholla_constrained_new(other, scalar, 1, c, 2, e, &refused), CHOLLA_INVALID_ARGUMENT, "cholla_cholesky_new");
  FAILS(cholla_semidefinite_rank(other, &rank), CHOLLA_INVALID_ARGUMENT, "cholla_semidefinite_new");
  FAILS(cholla_constrained_log_det(fields[0], other, &found), CHOLLA_INVALID_FACTOR, "another");
  OK(cholla_factor_refactor(factor, &a.view));
  FAILS(cholla_constrained_log_det(fields[0], factor, &found), CHOLLA_INVALID_FACTOR, "has changed");
  cholla_constrained_free(fields[0]), cholla_constrained_free(fields[1]);
  cholla_factor_free(factor), cholla_factor_free(other), cholla_analysis_free(analysis);
}

/* Fixing the first unknown of a definite matrix leaves the inverse of the other rows. */
static void test_definite(cholla_scalar scalar) {
  static sparse a;
  dense whole = model(scalar, 0);
  compress(&a, &whole, scalar, CHOLLA_INT64, CHOLLA_ROWS, UPPER);
  for (int i = 0; i < N; i++) whole.at[i][0] = whole.at[0][i] = i == 0;
  double log_det;
  dense covariance = invert(whole, &log_det);
  covariance.at[0][0] = 0;

  number c[1], e[1] = {0}, entries[N * N];
  int64_t starts[] = {0, 1}, first = 0, rows[N * N], columns[N * N];
  put(scalar, c, 0, 1);
  for (int i = 0; i < N * N; i++) rows[i] = i / N, columns[i] = i % N;
  cholla_analysis *analysis;
  cholla_factor *factor;
  cholla_constrained *field;
  cholla_inverse *inverse;
  OK(cholla_analysis_new(NULL, &a.view, &analysis));
  OK(cholla_cholesky_new(analysis, &a.view, &factor));
  OK(cholla_constrained_new_sparse(factor, scalar, 1, starts, &first, c, e, &field));
  OK(cholla_constrained_inverse(field, factor, &inverse));
  cholla_constrained_free(field);
  OK(cholla_inverse_entries(inverse, factor, N * N, rows, columns, scalar, entries));
  for (int i = 0; i < N * N; i++) CHECK(near(scalar, get(scalar, entries, i), covariance.at[i / N][i % N]));

  covariance = invert(model(scalar, 0), &log_det);
  OK(cholla_inverse_recompute(inverse, factor));
  OK(cholla_inverse_entries(inverse, factor, N * N, rows, columns, scalar, entries));
  for (int i = 0; i < N * N; i++) CHECK(near(scalar, get(scalar, entries, i), covariance.at[i / N][i % N]));
  cholla_inverse_free(inverse), cholla_factor_free(factor), cholla_analysis_free(analysis);
}

void test_priors(void) {
  for (cholla_scalar scalar = CHOLLA_FLOAT; scalar <= CHOLLA_COMPLEX_DOUBLE; scalar++) test_scalar(scalar), test_definite(scalar);
}
