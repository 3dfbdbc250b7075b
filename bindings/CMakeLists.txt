cmake_minimum_required(VERSION 3.18...3.31)
project(bqe_plugin LANGUAGES CXX)

# Like an extension module, the plugin links neither libpython, which the hook loads first, nor libtorch.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_plugin MODULE plugin.cpp NO_EXTRAS)
target_include_directories(_plugin PRIVATE ../patches)
target_compile_features(_plugin PRIVATE cxx_std_17)
target_compile_options(_plugin PRIVATE -Wall -Wextra)

install(TARGETS _plugin DESTINATION bqe_codec)
install(DIRECTORY ../patches DESTINATION bqe_codec)
