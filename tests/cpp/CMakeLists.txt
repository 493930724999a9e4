find_package(GTest CONFIG QUIET)
if(NOT GTest_FOUND)
  include(FetchContent)
  if(POLICY CMP0135)
    cmake_policy(SET CMP0135 NEW)
  endif()
  set(INSTALL_GTEST OFF)
  set(BUILD_GMOCK OFF)
  FetchContent_Declare(googletest
    URL https://github.com/google/googletest/archive/refs/tags/v1.15.2.tar.gz
    URL_HASH SHA256=7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926)
  FetchContent_MakeAvailable(googletest)
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(hubel_tests ${sources})
hubel_configure(hubel_tests)
# The public headers promise C++17.
set_target_properties(hubel_tests PROPERTIES CXX_STANDARD 17)
target_compile_options(hubel_tests PRIVATE -O1)
target_link_libraries(hubel_tests PRIVATE hubel::hubel GTest::gtest_main)
add_test(NAME hubel_tests COMMAND hubel_tests --gtest_brief=1)
