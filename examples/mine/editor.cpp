// The mine as a running game that attaches to Tiltyard: editor [PORT [HOST]]. See docs/editor.md.
#include "mine.hpp"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "tiltyard_attach.hpp"

int main(int count, char** arguments) {
  std::ostringstream declaration;
  declaration << std::ifstream(std::filesystem::path(arguments[0]).replace_filename("game.yaml")).rdbuf();
  tiltyard::AttachOptions options;
  options.name = "Mine";
  if (count > 1) options.port = std::atoi(arguments[1]);
  if (count > 2) options.host = arguments[2];
  tiltyard::Attachment(declaration.str(), [](auto&) { return std::make_unique<mine::Mine>(); }, options).run();
}
