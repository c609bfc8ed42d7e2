"""The fixed text of an exported library."""

HEADER = """\
/* {title} */
#ifndef {name}_RUN_H
#define {name}_RUN_H
#include <stdint.h>
#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the variant for these sizes, and returns its number.
   If none is legal, it runs nothing and returns -1.{more} */
int {name}_run({parameters});

#ifdef __cplusplus
}}
#endif
#endif
"""
CUDA_NOTE = """
   The arrays are on the device, and `stream` is a cudaStream_t.
   After -2, cudaGetLastError() says what failed."""

RUN = """\
/* {title} */
#include "{name}_run.h"
#include "{name}_dispatch.h"

{symbols}{launch}
int {name}_run({parameters}) {{
    int variant = {name}_variant({sizes}), valid = 1, *ok = &valid;
    (void)ok;
    if (variant < 0) return -1;
    switch ({name}_group({sizes}) * {count} + variant) {{
{cases}    }}
    return -1;
}}
"""
CASE = "    case {number}: {{\n{body}    }}\n"

CUDA_LAUNCH = """
#include <cuda_runtime_api.h>

/* `extents` has the grid, the block and the bytes of dynamic shared memory. */
static cudaError_t launch(const void *kernel, const double *extents, void **values, void *stream) {
    dim3 grid = {(unsigned)extents[0], (unsigned)extents[1], (unsigned)extents[2]};
    dim3 block = {(unsigned)extents[3], (unsigned)extents[4], (unsigned)extents[5]};
    int shared = (int)extents[6];
    cudaError_t error = cudaSuccess;
    if (shared) error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
    if (error) return error;
    return cudaLaunchKernel(kernel, grid, block, values, (size_t)shared, (cudaStream_t)stream);
}
"""

C_ENTRY = """
extern __typeof__({entry}) {entry};
__attribute__((__visibility__("default"))) void {symbol}(void **ridgetune_values) {{
    __typeof__(&{entry}) volatile ridgetune_entry = &{entry}; /* not inlined, as when it was measured */
    ridgetune_entry({arguments});
}}
"""
CPP_ENTRY = """
struct ridgetune_pointer {{
    void *ridgetune_address;
    template <class ridgetune_type> operator ridgetune_type *() const {{
        return static_cast<ridgetune_type *>(ridgetune_address);
    }}
}};
extern "C" __attribute__((__visibility__("default"))) void {symbol}(void **ridgetune_values) {{
    auto volatile ridgetune_entry = &{entry}; /* not inlined, as when it was measured */
    ridgetune_entry({arguments});
}}
"""
CUDA_ENTRY = """
extern "C" __attribute__((__visibility__("default"))) const void *{symbol}(void) {{
    auto ridgetune_entry = &{entry};
    return (const void *)ridgetune_entry;
}}
"""

EXAMPLE = """\
/* Runs the kernel once, on arrays of zeros. */
#include <stdio.h>
#include "{name}_run.h"
{zeros}
int main(void) {{
    int variant = {name}_run({arguments});
{finish}    printf("variant %d\\n", variant);
    return variant < 0;
}}
"""
C_ZEROS = """\
#include <stdlib.h>
#include <string.h>

static void *zeros(size_t bytes) { return memset(aligned_alloc(64, (bytes + 63) / 64 * 64), 0, bytes); }
"""
CUDA_ZEROS = """\
#include <cuda_runtime_api.h>

static void *zeros(size_t bytes) {
    void *array = NULL;
    if (!cudaMalloc(&array, bytes)) cudaMemset(array, 0, bytes);
    return array;
}
"""
CUDA_FINISH = """\
    cudaError_t error = variant == -2 ? cudaGetLastError() : cudaDeviceSynchronize();
    if (error) return fprintf(stderr, "%s\\n", cudaGetErrorString(error)), 1;
"""

CMAKE = """\
# In your own project: add_subdirectory(THIS_FOLDER), then target_link_libraries(YOUR_TARGET {name}_run).
cmake_minimum_required(VERSION 3.24)
{architecture}project({name}_variants LANGUAGES {languages})
{setup}
set(SOURCES "${{CMAKE_CURRENT_SOURCE_DIR}}/src")

add_library({name}_run STATIC {name}_run.c)
set_target_properties({name}_run PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options({name}_run PRIVATE -O2)
target_include_directories({name}_run PUBLIC .)
target_link_libraries({name}_run PUBLIC ${{RUNTIME}})

# A variant is built with the options that it was measured with, and its symbols stay its own.
function(add_variant name compiler units)
  add_library(${{name}} SHARED ${{units}})
  foreach(unit IN LISTS units)
    configure_file(${{unit}}.flags ${{unit}}.flags @ONLY)
    set(flags "${{CMAKE_CURRENT_BINARY_DIR}}/${{unit}}.flags")
    set_source_files_properties(${{unit}} PROPERTIES COMPILE_OPTIONS "{flags}${{flags}}"
                                OBJECT_DEPENDS "${{flags}}")
  endforeach()
{link_flags}{compiler}  set_target_properties(${{name}} PROPERTIES C_VISIBILITY_PRESET hidden
                        CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
                        CUDA_RUNTIME_LIBRARY Shared)
  target_include_directories(${{name}} PRIVATE src)
  target_link_libraries(${{name}} PRIVATE ${{ARGN}} ${{RUNTIME}})
  target_link_libraries({name}_run PRIVATE ${{name}})
endfunction()

{targets}
if(PROJECT_IS_TOP_LEVEL)
  add_executable(example example.c)
  target_link_libraries(example {name}_run)
endif()
"""
LINK_FLAGS = '  target_link_options(${name} PRIVATE "@${flags}")\n'
# CMake has one compiler for a whole project, so a launcher puts the variant's own in its place.
OWN_COMPILER = """\
  if(compiler)
    find_program(COMPILER_${compiler} ${compiler} REQUIRED)
    list(FILTER units INCLUDE REGEX "[.]c$")
    set_source_files_properties(${units} PROPERTIES LANGUAGE C)  # also for g++
    foreach(step C_COMPILER CXX_COMPILER C_LINKER CXX_LINKER)
      set_property(TARGET ${name} PROPERTY ${step}_LAUNCHER
                   sh "${CMAKE_CURRENT_SOURCE_DIR}/with_compiler.sh" "${COMPILER_${compiler}}")
    endforeach()
  endif()
"""
WITH_COMPILER = """\
# Runs one of CMake's commands with the compiler that a variant was measured with.
compiler=$1
shift 2
exec "$compiler" "$@"
"""
PRAGMAS = """\
#define ridgetune_pragma(text) _Pragma(#text)
#define ridgetune_expanded(text) ridgetune_pragma(text)
"""
C_SETUP = "set(RUNTIME m)"
CUDA_SETUP = "find_package(CUDAToolkit REQUIRED)\nset(RUNTIME CUDA::cudart)"
CUDA_ARCHITECTURE = """\
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES {})
endif()
"""
