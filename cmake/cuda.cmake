# Adds the CUDA back end to the engine, or what stands in for it. nvcc is called directly: CMake's own
# CUDA support needs a newer CMake than the rest does, and does not know the layout of NVIDIA's wheels.

set(wheels "")
if(HUBEL_BUILD_PYTHON AND HUBEL_CUDA)
  find_package(Python 3.14 REQUIRED COMPONENTS Interpreter)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import nvidia; print(*nvidia.__path__, sep=';', end='')"
    OUTPUT_VARIABLE wheels ERROR_QUIET)
endif()
# Folders like the wheels' "nvidia", which hold cu13/ and cudnn/.
list(APPEND wheels ${HUBEL_NVIDIA_WHEELS})

set(gpus "")
if(HUBEL_CUDA)
  find_program(HUBEL_NVCC nvcc HINTS ${wheels} ${CUDAToolkit_ROOT} ENV CUDA_HOME PATHS /usr/local/cuda
    PATH_SUFFIXES cu13/bin bin NO_CACHE)
  if(NOT CMAKE_CROSSCOMPILING)
    execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE gpus ERROR_QUIET)
    string(REGEX MATCHALL "(7\\.5|[89]\\.[0-9]|1[0-9]\\.[0-9])\n" gpus "${gpus}")
    string(REGEX REPLACE "[.\n]" "" gpus "${gpus}")
    list(REMOVE_DUPLICATES gpus)
  endif()
endif()
set(release "")
if(HUBEL_NVCC)
  execute_process(COMMAND ${HUBEL_NVCC} --version OUTPUT_VARIABLE release)
endif()

if(NOT HUBEL_CUDA OR (HUBEL_CUDA STREQUAL "AUTO" AND NOT (gpus AND release MATCHES "release 13")))
  message(STATUS "Hubel: without the CUDA back end")
  target_sources(hubel PRIVATE src/cuda/absent.cpp)
  return()
endif()
if(NOT release MATCHES "release 13")
  message(FATAL_ERROR "HUBEL_CUDA needs the nvcc of CUDA 13. Put it on the PATH, or set HUBEL_NVCC.")
endif()

execute_process(COMMAND ${HUBEL_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE steps)
string(REGEX MATCH "TOP=([^\n]*)" toolkit "${steps}")
get_filename_component(toolkit "${CMAKE_MATCH_1}" ABSOLUTE)
find_path(cuda_headers cuda_runtime_api.h HINTS ${toolkit}/include REQUIRED NO_CACHE)
find_library(cudart libcudart_static.a HINTS ${toolkit}/lib64 ${toolkit}/lib REQUIRED NO_CACHE)
find_path(cublas_headers cublas_v2.h HINTS ${toolkit} ${wheels} PATH_SUFFIXES include cu13/include NO_CACHE)
find_path(cudnn_headers cudnn_graph.h HINTS ${CUDNN_ROOT} ${wheels} ${toolkit} PATH_SUFFIXES include cudnn/include NO_CACHE)

set(architectures ${HUBEL_CUDA_ARCHITECTURES})
if(NOT architectures)
  set(architectures ${gpus})
endif()
if(NOT architectures)
  set(architectures 75 80 90 100 120)
endif()
message(STATUS "Hubel: with CUDA for ${architectures}; cuDNN: ${cudnn_headers}; cuBLAS: ${cublas_headers}")

set(flags -std=c++20 -O2 -DNDEBUG --expt-relaxed-constexpr --threads 0 -ccbin ${CMAKE_CXX_COMPILER}
  -I${CMAKE_CURRENT_SOURCE_DIR}/src -I${CMAKE_CURRENT_SOURCE_DIR}/include
  -Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-missing-field-initializers)
foreach(architecture IN LISTS architectures)
  list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
endforeach()
# The driver compiles this for GPUs that are newer than all of those.
list(GET architectures -1 newest)
list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest})
if(HUBEL_WERROR)
  list(APPEND flags -Werror=all-warnings -Xcompiler=-Werror -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
endif()

file(GLOB kernels CONFIGURE_DEPENDS src/cuda/*.cu)
foreach(source IN LISTS kernels)
  get_filename_component(name ${source} NAME)
  add_custom_command(OUTPUT ${name}.o DEPENDS ${source} DEPFILE ${name}.d COMMENT "Building CUDA object ${name}.o" VERBATIM
    COMMAND ${HUBEL_NVCC} ${flags} -MD -MF ${name}.d -c ${source} -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  target_sources(hubel PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
endforeach()
file(GLOB launchers CONFIGURE_DEPENDS src/cuda/*.cpp)
list(FILTER launchers EXCLUDE REGEX "absent\\.cpp$")
target_sources(hubel PRIVATE ${launchers})
target_compile_options(hubel PRIVATE $<${optimised}:-O2>)
target_include_directories(hubel SYSTEM PRIVATE ${cuda_headers} ${cuda_headers}/cccl)
foreach(library cublas cudnn)
  if(${library}_headers)
    string(TOUPPER ${library} upper)
    target_compile_definitions(hubel PRIVATE HUBEL_WITH_${upper})
    target_include_directories(hubel SYSTEM PRIVATE ${${library}_headers})
  endif()
endforeach()

# The static runtime opens the driver on first use, so the same install runs without one.
set(installed_cudart ${CMAKE_INSTALL_LIBDIR}/hubel)
target_link_libraries(hubel PRIVATE $<BUILD_INTERFACE:${cudart}>
  $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${installed_cudart}/libcudart_static.a> rt)
if(NOT BUILD_SHARED_LIBS)
  install(FILES ${cudart} DESTINATION ${installed_cudart})
elseif(HUBEL_BUILD_PYTHON)
  set_target_properties(hubel PROPERTIES INSTALL_RPATH "$ORIGIN/../../nvidia/cudnn/lib;$ORIGIN/../../nvidia/cu13/lib")
endif()
