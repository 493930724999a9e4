cmake_minimum_required(VERSION 3.20)
project(classify CXX)

find_package(hubel CONFIG REQUIRED)
add_executable(classify main.cpp)
target_link_libraries(classify PRIVATE hubel::hubel)
