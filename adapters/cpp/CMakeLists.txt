# add_subdirectory(adapters/cpp), and then link to tiltyard::runtime. It is headers alone,
# and brings OpenSSL's libcrypto with it.
cmake_minimum_required(VERSION 3.16)
project(tiltyard LANGUAGES CXX)

find_package(OpenSSL 1.1.1 REQUIRED COMPONENTS Crypto)

add_library(tiltyard_runtime INTERFACE)
add_library(tiltyard::runtime ALIAS tiltyard_runtime)
target_include_directories(tiltyard_runtime INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tiltyard_runtime INTERFACE OpenSSL::Crypto)
target_compile_features(tiltyard_runtime INTERFACE cxx_std_17)
