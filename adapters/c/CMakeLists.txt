# Builds and installs the shared library. Link to tiltyard::c, after find_package(tiltyard) or
# add_subdirectory(adapters/c).
cmake_minimum_required(VERSION 3.16)
project(tiltyard_c LANGUAGES CXX)
include(GNUInstallDirs)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(NOT TARGET tiltyard::runtime)
  add_subdirectory(../cpp cpp)
endif()
file(STRINGS tiltyard.h abi_version REGEX "^#define TILTYARD_ABI_VERSION")
string(REGEX MATCH "[0-9]+" abi_version "${abi_version}")

add_library(tiltyard_c SHARED tiltyard.cpp)
add_library(tiltyard::c ALIAS tiltyard_c)
target_link_libraries(tiltyard_c PRIVATE tiltyard::runtime)
target_compile_definitions(tiltyard_c PRIVATE TILTYARD_BUILDING)
target_include_directories(tiltyard_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(tiltyard_c PROPERTIES
  OUTPUT_NAME tiltyard EXPORT_NAME c PUBLIC_HEADER tiltyard.h SOVERSION ${abi_version}
  CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

if(MINGW)
  # The DLL has the name that MSVC gives it, and needs none of MinGW's own DLLs.
  set_target_properties(tiltyard_c PROPERTIES PREFIX "")
  target_link_options(tiltyard_c PRIVATE -static)
elseif(APPLE)
  target_link_options(tiltyard_c PRIVATE "LINKER:-exported_symbol,_tiltyard_*")
elseif(NOT WIN32)
  target_link_options(tiltyard_c PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/exports.map")
endif()

install(TARGETS tiltyard_c EXPORT tiltyard)
install(EXPORT tiltyard NAMESPACE tiltyard:: FILE tiltyard-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tiltyard)
