#include "support.h"

#include <stdio.h>
#include <stdlib.h>

long checks;

void check(int holds, const char *what, const char *file, int line) {
  checks++;
  if (holds) return;
  fprintf(stderr, "%s:%d: failed: %s\nthe last message: %s\n", file, line, what, cholla_error_message());
  exit(1);
}

number get(cholla_scalar scalar, const void *array, int64_t at) {
  switch (scalar) {
    case CHOLLA_FLOAT: return ((const float *)array)[at];
    case CHOLLA_DOUBLE: return ((const double *)array)[at];
    case CHOLLA_COMPLEX_FLOAT: return ((const float complex *)array)[at];
    default: return ((const number *)array)[at];
  }
}

void put(cholla_scalar scalar, void *array, int64_t at, number value) {
  switch (scalar) {
    case CHOLLA_FLOAT: ((float *)array)[at] = (float)creal(value); break;
    case CHOLLA_DOUBLE: ((double *)array)[at] = creal(value); break;
    case CHOLLA_COMPLEX_FLOAT: ((float complex *)array)[at] = (float complex)value; break;
    default: ((number *)array)[at] = value;
  }
}

int near(cholla_scalar scalar, number found, number expected) {
  const double epsilon = scalar == CHOLLA_FLOAT || scalar == CHOLLA_COMPLEX_FLOAT ? 0x1p-23 : 0x1p-52;
  return cabs(found - expected) <= 2 * N * epsilon * (1 + cabs(expected));
}

number some(cholla_scalar scalar, int seed) {
  const int is_complex = scalar == CHOLLA_COMPLEX_FLOAT || scalar == CHOLLA_COMPLEX_DOUBLE;
  return (seed * 7 % 16 - 7.5) / 16 + is_complex * (seed * 5 % 13 - 6.5) / 16 * I;
}

dense model(cholla_scalar scalar, int negative) {
  dense a = {{{0}}};
  for (int i = 0; i < N; i++) {
    a.at[i][i] = (i < N - negative ? 1 : -1) * (3 + i / 8.0);
    for (int j = 0; j < i; j++) {
      if (i - j != 1 && i - j != 5) continue;
      a.at[i][j] = some(scalar, i + 3 * j + i * j);
      a.at[j][i] = conj(a.at[i][j]);
    }
  }
  return a;
}

static void put_index(cholla_index index, void *array, int at, int value) {
  if (index == CHOLLA_INT32) ((int32_t *)array)[at] = value;
  else ((int64_t *)array)[at] = value;
}

void compress(sparse *result, const dense *a, cholla_scalar scalar, cholla_index index, cholla_layout layout, part kept) {
  const cholla_matrix view = {N, result->starts, result->indices, result->values, scalar, index, layout};
  const int by_rows = layout == CHOLLA_ROWS || layout == CHOLLA_SYMMETRIC_ROWS;
  int stored = 0;
  for (int major = 0; major < N; major++) {
    put_index(index, result->starts, major, stored);
    /* Every other list is backwards, since none need be sorted. */
    for (int step = 0; step < N; step++) {
      const int minor = major % 2 ? N - 1 - step : step;
      const int i = by_rows ? major : minor, j = by_rows ? minor : major;
      if (a->at[i][j] == 0 || (kept == LOWER && i < j) || (kept == UPPER && i > j)) continue;
      put_index(index, result->indices, stored, minor);
      put(scalar, result->values, stored, a->at[i][j]);
      result->row[stored] = i;
      result->column[stored++] = j;
    }
  }
  put_index(index, result->starts, N, stored);
  result->stored = stored;
  result->view = view;
}

dense invert(dense a, double *log_det) {
  number sign;
  return invert_with_sign(a, log_det, &sign);
}

static void swap_rows(dense *a, int i, int k) {
  number row[N];
  memcpy(row, a->at[i], sizeof row);
  memcpy(a->at[i], a->at[k], sizeof row);
  memcpy(a->at[k], row, sizeof row);
}

dense invert_with_sign(dense a, double *log_det, number *sign) {
  dense z = {{{0}}};
  for (int i = 0; i < N; i++) z.at[i][i] = 1;
  *log_det = 0, *sign = 1;
  for (int k = 0; k < N; k++) {
    for (int i = k + 1; i < N; i++) {
      if (cabs(a.at[i][k]) > cabs(a.at[k][k])) swap_rows(&a, i, k), swap_rows(&z, i, k), *sign = -*sign;
    }
    const number pivot = a.at[k][k];
    *log_det += log(cabs(pivot)), *sign *= pivot / cabs(pivot);
    for (int j = 0; j < N; j++) a.at[k][j] /= pivot, z.at[k][j] /= pivot;
    for (int i = 0; i < N; i++) {
      const number multiple = i == k ? 0 : a.at[i][k];
      for (int j = 0; j < N; j++) a.at[i][j] -= multiple * a.at[k][j], z.at[i][j] -= multiple * z.at[k][j];
    }
  }
  return z;
}
