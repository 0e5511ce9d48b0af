// The mine as Tiltyard trains in it.
#include "mine.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

int main(int, char** arguments) {
  std::ostringstream declaration;
  declaration << std::ifstream(std::filesystem::path(arguments[0]).replace_filename("game.yaml")).rdbuf();
  return tiltyard::serve(declaration.str(), [](auto&) { return std::make_unique<mine::Mine>(); });
}
