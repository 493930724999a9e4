cmake_minimum_required(VERSION 3.20)
project(train CXX)

find_package(hubel CONFIG REQUIRED)
add_executable(train main.cpp)
target_link_libraries(train PRIVATE hubel::hubel)
