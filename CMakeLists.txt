# The build that pip runs. BUILD is the same for Bazel; both take their sources from globs.
cmake_minimum_required(VERSION 3.25)
project(jax_npu LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# Files share their standard headers and templates, which halves the time to install.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
add_compile_options(-Wall -Wextra)
include_directories(${PROJECT_SOURCE_DIR})
find_package(Threads REQUIRED)
link_libraries(Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB_RECURSE simulator_sources CONFIGURE_DEPENDS simulator/*.cc)
add_library(npu_simulator SHARED ${simulator_sources})
# Neither flag changes a result. Both let loops over floats vectorise.
target_compile_options(npu_simulator PRIVATE -fno-math-errno -fno-trapping-math)
target_link_options(npu_simulator PRIVATE
  LINKER:--version-script=${PROJECT_SOURCE_DIR}/simulator/abi/exports.lds LINKER:-Bsymbolic)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
# OpenXLA ships pjrt_c_api.h in this wheel. Its library is never linked.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; print(m.distribution('xla-cpu-pjrt').locate_file(''))"
  OUTPUT_VARIABLE site OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
# jaxlib ships the header of XLA's FFI.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; print(m.distribution('jaxlib').locate_file('jaxlib'))"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

file(GLOB_RECURSE plugin_sources CONFIGURE_DEPENDS pjrt/*.cc)
Python_add_library(_plugin MODULE WITH_SOABI ${plugin_sources})
target_include_directories(_plugin SYSTEM PRIVATE
  ${site}/xla_plugins/xla_cpu_pjrt/include ${jaxlib}/include)
target_link_libraries(_plugin PRIVATE pybind11::headers)
target_compile_options(_plugin PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_options(_plugin PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/pjrt/exports.lds)

# Not in jax_npu/, which the source would hide in a clone.
install(TARGETS _plugin npu_simulator LIBRARY DESTINATION jax_npu_plugin)
