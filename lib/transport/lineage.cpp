#include "transport/lineage.hpp"

#include <fstream>

namespace headrace {
namespace {

std::vector<std::string> read_terminated_words(const std::string& path) {
  std::vector<std::string> words;
  std::ifstream file(path);
  for (std::string word; std::getline(file, word, '\0');) {
    words.push_back(word);
  }
  return words;
}

// 0 if there is none to be seen.
int read_parent(const std::string& folder) {
  std::ifstream status(folder + "/status");
  for (std::string word; status >> word && word != "PPid:";) {
  }
  int parent = 0;
  status >> parent;
  return parent;
}

}  // namespace

Lineage read_lineage() {
  Lineage lineage;
  std::string folder = "/proc/self";
  while (true) {
    lineage.push_back({.command = read_terminated_words(folder + "/cmdline"),
                       .environment = read_terminated_words(folder + "/environ")});
    const int parent = read_parent(folder);
    if (parent == 0) {
      return lineage;
    }
    folder = "/proc/" + std::to_string(parent);
  }
}

}  // namespace headrace
