# `make play` builds the game as it ships, which needs OpenSSL to check its bundle.
.DEFAULT_GOAL = mine

all: mine play

play: LDLIBS = -lcrypto

%: %.cpp mine.hpp $(wildcard ../../adapters/cpp/*.hpp ../../adapters/cpp/tiltyard/*.hpp)
	$(CXX) -std=c++17 -O2 -Wall -Wextra -I../../adapters/cpp -o $@ $< $(LDLIBS)
