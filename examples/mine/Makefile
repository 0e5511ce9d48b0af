mine: mine.cpp ../../adapters/cpp/tiltyard_game.hpp
	$(CXX) -std=c++17 -O2 -Wall -Wextra -I../../adapters/cpp -o $@ $<
