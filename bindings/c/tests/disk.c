/* Factors that keep what passes the memory limit in a scratch folder, against those in memory. */
#define _XOPEN_SOURCE 700
#include "support.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

/* Only on the larger grid is a quarter of the memory enough for LDLT. */
enum { SIDE = 28, LARGER_SIDE = 44, ORDER = LARGER_SIDE * LARGER_SIDE * LARGER_SIDE, PATH = 4096 };

static int64_t starts[ORDER + 1], rows[4 * ORDER];
static double values[4 * ORDER], b[ORDER], x[ORDER], y[ORDER];
static cholla_matrix a = {0, starts, rows, values, CHOLLA_DOUBLE, CHOLLA_INT64, CHOLLA_COLUMNS};
static const char *folder;

/* The lower triangle of the Laplacian of a grid, with `third` on every third diagonal entry and `others` on the rest. */
static void assemble(int side, double third, double others) {
  int64_t at = 0;
  a.order = side * side * side;
  for (int j = 0; j < a.order; starts[++j] = at) {
    rows[at] = j, values[at++] = j % 3 ? others : third;
    for (int step = 1; step < a.order; step *= side) {
      if (j / step % side + 1 < side) rows[at] = j + step, values[at++] = -1;
    }
    b[j] = creal(some(CHOLLA_DOUBLE, j % 1009));
  }
}

/* Without a limit if it is 0, and without a folder if it is null. The least memory depends on the threads. */
static cholla_status analyse(int64_t limit, const char *scratch, cholla_analysis **analysis) {
  cholla_options *options;
  OK(cholla_options_new(&options));
  OK(cholla_options_set_threads(options, 2));
  if (limit) OK(cholla_options_set_memory_limit(options, limit));
  if (scratch) OK(cholla_options_set_scratch(options, scratch));
  const cholla_status status = cholla_analysis_new(options, &a, analysis);
  cholla_options_free(options);
  return status;
}

static cholla_status factorize(int is_ldlt, const cholla_analysis *analysis, cholla_factor **factor) {
  return is_ldlt ? cholla_ldlt_new(NULL, analysis, &a, NULL, factor) : cholla_cholesky_new(analysis, &a, factor);
}

static int have_same_bits(const cholla_factor *first, const cholla_factor *second) {
  double log_dets[2];
  OK(cholla_factor_solve(first, CHOLLA_DOUBLE, 1, b, ORDER, x, ORDER));
  OK(cholla_factor_solve(second, CHOLLA_DOUBLE, 1, b, ORDER, y, ORDER));
  OK(cholla_factor_log_det(first, &log_dets[0]));
  OK(cholla_factor_log_det(second, &log_dets[1]));
  return memcmp(x, y, a.order * sizeof *x) == 0 && log_dets[0] == log_dets[1];
}

static int64_t count(cholla_status (*call)(const cholla_analysis *, int64_t *), const cholla_analysis *analysis) {
  int64_t bytes = -1;
  OK(call(analysis, &bytes));
  return bytes;
}

static int is_empty(const char *path) {
  DIR *listing = opendir(path);
  int entries = 0;
  CHECK(listing != NULL);
  while (readdir(listing)) entries++;
  closedir(listing);
  return entries == 2;
}

/* Factors the present matrix under a limit, and then its multiple. */
static void compare(int is_ldlt, const cholla_analysis *plain, int64_t limit) {
  cholla_analysis *analysis;
  cholla_factor *whole, *factor;
  cholla_inverse *inverse;
  int64_t size, disk;
  OK(cholla_analysis_factor_bytes(plain, CHOLLA_DOUBLE, &size));
  OK(analyse(limit, folder, &analysis));
  OK(factorize(is_ldlt, plain, &whole));
  OK(factorize(is_ldlt, analysis, &factor));
  OK(cholla_analysis_disk_bytes(analysis, CHOLLA_DOUBLE, &disk));
  const int64_t written = count(cholla_analysis_disk_written_bytes, analysis);
  const int64_t read = count(cholla_analysis_disk_read_bytes, analysis);
  CHECK(limit < size && size - limit <= written && (is_ldlt || written <= disk) && is_empty(folder));
  FAILS(cholla_inverse_new(factor, &inverse), CHOLLA_OUT_OF_MEMORY, "the selected inverse needs the factor in memory");
  CHECK(have_same_bits(whole, factor));
  CHECK(count(cholla_analysis_disk_written_bytes, analysis) == written);
  CHECK(count(cholla_analysis_disk_read_bytes, analysis) >= read + size - limit);

  for (int64_t at = 0; at < starts[a.order]; at++) values[at] *= 3;
  OK(cholla_factor_refactor(whole, &a));
  OK(cholla_factor_refactor(factor, &a));
  CHECK(have_same_bits(whole, factor));
  cholla_factor_free(whole), cholla_factor_free(factor), cholla_analysis_free(analysis);
}

static void test_limits(int is_ldlt, const cholla_analysis *plain, int64_t quarter) {
  cholla_analysis *analysis;
  cholla_factor *factor;
  int64_t least;
  OK((is_ldlt ? cholla_analysis_least_memory_for_ldlt : cholla_analysis_least_memory)(plain, CHOLLA_DOUBLE, &least));
  /* The least memory allows for no delayed column, so the diagonal is dominant. */
  assemble(SIDE, is_ldlt ? -6 : 6, 6);
  compare(is_ldlt, plain, least);

  OK(analyse(least - 1, folder, &analysis));
  FAILS(factorize(is_ldlt, analysis, &factor), CHOLLA_OUT_OF_MEMORY, "even with a scratch folder");
  CHECK(strstr(cholla_error_message(), "cholla_options_set_memory_limit") != NULL);
  cholla_analysis_free(analysis);
  OK(analyse(quarter, NULL, &analysis));
  FAILS(factorize(is_ldlt, analysis, &factor), CHOLLA_OUT_OF_MEMORY, "cholla_options_set_scratch");
  cholla_analysis_free(analysis);
}

static void test_a_factor_that_fits(int64_t size) {
  cholla_analysis *analysis;
  cholla_factor *factor;
  int64_t disk;
  OK(analyse(size, folder, &analysis));
  OK(cholla_cholesky_new(analysis, &a, &factor));
  OK(cholla_analysis_disk_bytes(analysis, CHOLLA_DOUBLE, &disk));
  CHECK(disk == 0 && count(cholla_analysis_disk_written_bytes, analysis) == 0);
  CHECK(count(cholla_analysis_disk_read_bytes, analysis) == 0);
  cholla_factor_free(factor), cholla_analysis_free(analysis);
}

static void test_folders(void) {
  cholla_analysis *analysis;
  char path[PATH];
  int is_memory = 0;
  snprintf(path, PATH, "%s/missing", folder);
  FAILS(analyse(0, path, &analysis), CHOLLA_SCRATCH_ERROR, path);
#ifdef __linux__
  struct statfs system;
  is_memory = statfs("/dev/shm", &system) == 0 && system.f_type == TMPFS_MAGIC;
  snprintf(path, PATH, "%s/not UTF-8: \xff", folder);
  CHECK(mkdir(path, 0700) == 0);
  OK(analyse(0, path, &analysis));
  cholla_analysis_free(analysis);
  CHECK(rmdir(path) == 0);
#endif
  if (is_memory) FAILS(analyse(0, "/dev/shm", &analysis), CHOLLA_SCRATCH_ERROR, "/dev/shm: its file system is itself memory");
  else puts("C: skipped a scratch folder in memory, since /dev/shm is not tmpfs");
}

static void test_a_file_that_cannot_grow(const cholla_analysis *plain, int64_t quarter) {
  cholla_analysis *analysis;
  cholla_factor *whole, *factor;
  struct rlimit before;
  CHECK(getrlimit(RLIMIT_FSIZE, &before) == 0);
  struct rlimit lowered = before;
  lowered.rlim_cur = quarter;
  OK(analyse(quarter, folder, &analysis));
  CHECK(setrlimit(RLIMIT_FSIZE, &lowered) == 0);
  const cholla_status status = cholla_cholesky_new(analysis, &a, &factor);
  CHECK(setrlimit(RLIMIT_FSIZE, &before) == 0);
  FAILS(status, CHOLLA_SCRATCH_ERROR, folder);
  CHECK(factor == NULL);
  OK(cholla_cholesky_new(analysis, &a, &factor));
  OK(cholla_cholesky_new(plain, &a, &whole));
  CHECK(have_same_bits(whole, factor));
  cholla_factor_free(whole), cholla_factor_free(factor), cholla_analysis_free(analysis);
}

static void test_arguments(const cholla_analysis *plain) {
  cholla_options *options;
  int64_t bytes;
  OK(cholla_options_new(&options));
  FAILS(cholla_options_set_scratch(options, NULL), CHOLLA_INVALID_ARGUMENT, "`folder` is null");
  FAILS(cholla_options_set_scratch(NULL, folder), CHOLLA_INVALID_ARGUMENT, "`options` is null");
  FAILS(cholla_analysis_least_memory(plain, 99, &bytes), CHOLLA_INVALID_ARGUMENT, "scalar");
  FAILS(cholla_analysis_disk_bytes(plain, CHOLLA_DOUBLE, NULL), CHOLLA_INVALID_ARGUMENT, "`bytes` is null");
  FAILS(cholla_analysis_disk_read_bytes(NULL, &bytes), CHOLLA_INVALID_ARGUMENT, "`analysis` is null");
  cholla_options_free(options);
}

void test_disk(const char *scratch) {
  cholla_analysis *plain;
  int64_t size;
  folder = scratch;
  assemble(SIDE, 6, 6);
  OK(analyse(0, NULL, &plain));
  OK(cholla_analysis_factor_bytes(plain, CHOLLA_DOUBLE, &size));
  test_arguments(plain);
  test_folders();
  test_a_factor_that_fits(size);
  test_a_file_that_cannot_grow(plain, size / 4);
  compare(0, plain, size / 4);
  test_limits(0, plain, size / 4);
  test_limits(1, plain, size / 4);
  cholla_analysis_free(plain);

  assemble(LARGER_SIDE, 4.7, 4.7);
  OK(analyse(0, NULL, &plain));
  OK(cholla_analysis_factor_bytes(plain, CHOLLA_DOUBLE, &size));
  compare(1, plain, size / 4);
  cholla_analysis_free(plain);
  CHECK(is_empty(folder));
}
