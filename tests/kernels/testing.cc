#include "tests/kernels/testing.h"

#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

namespace tf_databuf::testing {
namespace {

std::vector<std::pair<const char*, void (*)()>>& Tests() {
  static std::vector<std::pair<const char*, void (*)()>> tests;
  return tests;
}

}  // namespace

bool Register(const char* name, void (*body)()) {
  Tests().emplace_back(name, body);
  return true;
}

void Fail(const char* file, int line, const std::string& message) {
  std::fprintf(stderr, "%s:%d: failed: %s\n", file, line, message.c_str());
  std::_Exit(1);
}

}  // namespace tf_databuf::testing

int main() {
  for (const auto& [name, body] : tf_databuf::testing::Tests()) {
    std::fprintf(stderr, "%s\n", name);
    body();
  }
  return tf_databuf::testing::Tests().empty() ? 1 : 0;
}
