all: mine play

%: %.cpp mine.hpp $(wildcard ../../adapters/cpp/*.hpp ../../adapters/cpp/tiltyard/*.hpp)
	$(CXX) -std=c++17 -O2 -Wall -Wextra -I../../adapters/cpp -o $@ $<
