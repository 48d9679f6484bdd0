cmake_minimum_required(VERSION 3.16)
project(solve C)
find_package(cholla 0.1 REQUIRED)
add_executable(solve-c solve.c)
target_link_libraries(solve-c cholla::cholla) # Or cholla::static.
