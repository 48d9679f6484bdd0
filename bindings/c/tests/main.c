#include "support.h"

#include <stdio.h>

/* The arguments are the version that was installed, and an empty folder on a disk. */
int main(int count, char **arguments) {
  CHECK(count == 3 && strcmp(cholla_version(), arguments[1]) == 0);
  CHECK(*cholla_error_message() == 0 && cholla_error_row() == -1);
  test_results();
  test_pivoting();
  test_priors();
  test_compressed();
  test_disk(arguments[2]);
  test_errors();
  test_threads();
  printf("C: %ld checks passed\n", checks);
  return 0;
}
