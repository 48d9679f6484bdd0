/* Checks, test matrices in every form, and dense arithmetic to check the results by. */
#ifndef SUPPORT_H
#define SUPPORT_H

#include <cholla.h>
#include <complex.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

/* The order of the dense test matrices, and a leading dimension that leaves a gap. */
enum { N = 24, LD = N + 3 };

typedef double complex number;
typedef struct { number at[N][N]; } dense;
typedef enum { LOWER, UPPER, BOTH } part;

/* A view with its arrays, which have space for any type. */
typedef struct {
  cholla_matrix view;
  int64_t starts[N + 1], indices[N * N];
  number values[N * N];
  int stored, row[N * N], column[N * N];
} sparse;

extern long checks;
void check(int holds, const char *what, const char *file, int line);
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == CHOLLA_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(cholla_error_message(), words))

number get(cholla_scalar scalar, const void *array, int64_t at);
void put(cholla_scalar scalar, void *array, int64_t at, number value);
/* Whether two numbers of about unit size agree to the precision of this type. */
int near(cholla_scalar scalar, number found, number expected);
/* A number that this type holds exactly, and that is the same for the same seed. */
number some(cholla_scalar scalar, int seed);

/* A sparse, diagonally dominant Hermitian matrix, whose last `negative` diagonal entries are negative. */
dense model(cholla_scalar scalar, int negative);
void compress(sparse *result, const dense *a, cholla_scalar scalar, cholla_index index, cholla_layout layout, part kept);
/* The inverse by Gauss-Jordan elimination, and the logarithm of the determinant's magnitude. */
dense invert(dense a, double *log_det);
/* The same, which also gives the determinant over its magnitude. */
dense invert_with_sign(dense a, double *log_det, number *sign);

void test_results(void);
void test_pivoting(void);
void test_priors(void);
void test_compressed(void);
void test_disk(const char *scratch);
void test_threads(void);
void test_errors(void);

#endif
