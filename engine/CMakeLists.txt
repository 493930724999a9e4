include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# All but the CUDA back end, so that the tests can link it with an emulated GPU too.
file(GLOB sources CONFIGURE_DEPENDS src/*/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/cuda/[^/]*$")
add_library(hubel_common OBJECT ${sources})
hubel_configure(hubel_common)
target_include_directories(hubel_common PRIVATE src include)
set_source_files_properties(src/core/settings.cpp PROPERTIES
  COMPILE_DEFINITIONS HUBEL_VERSION="${PROJECT_VERSION}" SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(hubel_common PRIVATE
  <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <numeric> <optional> <span> <string>
  <unordered_map> <vector>)
# A project that names no build type still gets a fast engine.
set(optimised $<OR:$<CONFIG:Release>,$<CONFIG:>>)
# Only loops that the compiler vectorises gain from -O3; elsewhere it costs build time and size.
target_compile_options(hubel_common PRIVATE $<${optimised}:-O2> -ffunction-sections -fdata-sections)
set_source_files_properties(src/core/copy.cpp src/cpu/class_loss.cpp src/cpu/movement.cpp src/cpu/program.cpp
  src/cpu/reduction.cpp src/image/resize.cpp src/image/preprocess.cpp src/cpu/variation.cpp
  PROPERTIES COMPILE_OPTIONS $<${optimised}:-O3>)
set(objects $<TARGET_OBJECTS:hubel_common>)

# One source, built for each instruction set. It is optimised in every build type, so that a
# program built for debugging still runs its networks at full speed.
function(hubel_add_routines name)
  add_library(hubel_${name} OBJECT src/cpu/simd/routines.cpp)
  hubel_configure(hubel_${name})
  target_include_directories(hubel_${name} PRIVATE src)
  target_compile_definitions(hubel_${name} PRIVATE HUBEL_ROUTINES=${name}_routines)
  target_compile_options(hubel_${name} PRIVATE $<IF:$<BOOL:${HUBEL_SANITIZE}>,-O1,-O2> -ffp-contract=fast
    -fno-math-errno ${ARGN})
  set(objects ${objects} $<TARGET_OBJECTS:hubel_${name}> PARENT_SCOPE)
endfunction()
hubel_add_routines(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  hubel_add_routines(avx2 -mavx2 -mfma)
  hubel_add_routines(avx512 -mavx512f -mavx512dq -mfma -mprfchw)
endif()
set_property(GLOBAL PROPERTY hubel_objects ${objects})

# The engine, with the CUDA back end still to be added.
function(hubel_add_engine name)
  get_property(objects GLOBAL PROPERTY hubel_objects)
  add_library(${name} ${ARGN} ${objects})
  hubel_configure(${name})
  target_compile_features(${name} PUBLIC cxx_std_17)
  target_include_directories(${name} PRIVATE ${hubel_SOURCE_DIR}/engine/src PUBLIC
    $<BUILD_INTERFACE:${hubel_SOURCE_DIR}/engine/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  if(BUILD_SHARED_LIBS OR SHARED IN_LIST ARGN)
    target_link_options(${name} PRIVATE -Wl,--gc-sections -Wl,--version-script=${hubel_SOURCE_DIR}/cmake/exports.map)
  endif()
endfunction()
hubel_add_engine(hubel)
add_library(hubel::hubel ALIAS hubel)
include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hubel)
write_basic_package_version_file(hubel-config-version.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS hubel EXPORT hubel-targets)
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT hubel-targets NAMESPACE hubel:: DESTINATION ${package_folder})
install(FILES ${PROJECT_SOURCE_DIR}/cmake/hubel-config.cmake ${CMAKE_CURRENT_BINARY_DIR}/hubel-config-version.cmake
  DESTINATION ${package_folder})
