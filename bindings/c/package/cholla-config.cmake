# Defines cholla::cholla, the shared library, and cholla::static.
if(TARGET cholla::cholla)
  return()
endif()

# The real path, since /lib may be a link to /usr/lib.
get_filename_component(_cholla_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_cholla_prefix "${_cholla_prefix}/../../.." ABSOLUTE)

add_library(cholla::cholla SHARED IMPORTED)
set_target_properties(cholla::cholla PROPERTIES
  IMPORTED_LOCATION "${_cholla_prefix}/lib/@SHARED@"
  IMPORTED_SONAME "@SONAME@"
  INTERFACE_INCLUDE_DIRECTORIES "${_cholla_prefix}/include")

add_library(cholla::static STATIC IMPORTED)
set_target_properties(cholla::static PROPERTIES
  IMPORTED_LOCATION "${_cholla_prefix}/lib/libcholla.a"
  INTERFACE_LINK_LIBRARIES "@NATIVE@"
  INTERFACE_INCLUDE_DIRECTORIES "${_cholla_prefix}/include")

unset(_cholla_prefix)
