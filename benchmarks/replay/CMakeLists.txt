cmake_minimum_required(VERSION 3.16)
project(replay LANGUAGES CXX)

add_subdirectory(../../adapters/cpp tiltyard)
add_executable(replay replay.cpp)
target_link_libraries(replay tiltyard::runtime)
target_compile_options(replay PRIVATE -Wall -Wextra -Wshadow -Werror -fno-exceptions -fno-rtti)
