// The few GoogleTest-style macros that the C++ tests need. The tests have to build with nothing
// but a compiler and TensorFlow's wheel, which has no usable test framework.
//
// A test program is one *_test.cc file and testing.cc, which has main().

#ifndef TESTS_KERNELS_TESTING_H_
#define TESTS_KERNELS_TESTING_H_

#include <sstream>
#include <string>
#include <type_traits>

#include "kernels/core/status.h"

namespace tf_databuf::testing {

bool Register(const char* name, void (*body)());

// Reports a failed expectation and ends the program.
[[noreturn]] void Fail(const char* file, int line, const std::string& message);

template <typename T, typename = void>
struct IsPrintable : std::false_type {};
template <typename T>
struct IsPrintable<T, std::void_t<decltype(std::declval<std::ostream&>() << std::declval<T>())>>
    : std::true_type {};

template <typename T>
std::string Print(const T& value) {
  std::ostringstream text;
  if constexpr (IsPrintable<const T&>::value) {
    text << value;
  } else {
    text << "(a value)";
  }
  return text.str();
}

template <typename A, typename B>
void ExpectEqual(const A& a, const B& b, const char* text, const char* file, int line) {
  if (!(a == b)) Fail(file, line, absl::StrCat(text, ": ", Print(a), " vs. ", Print(b)));
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

template <typename T>
T ValueOf(absl::StatusOr<T> result, const char* file, int line) {
  if (!result.ok()) Fail(file, line, result.status().ToString());
  return *std::move(result);
}

}  // namespace tf_databuf::testing

#define TEST(name)                                                                          \
  static void Test##name();                                                                 \
  static const bool kRegistered##name = ::tf_databuf::testing::Register(#name, Test##name); \
  static void Test##name()

#define EXPECT(...) \
  ((__VA_ARGS__) ? void() : ::tf_databuf::testing::Fail(__FILE__, __LINE__, #__VA_ARGS__))

#define EXPECT_EQ(a, b) ::tf_databuf::testing::ExpectEqual(a, b, #a " == " #b, __FILE__, __LINE__)

#define EXPECT_OK(...) EXPECT_EQ(::tf_databuf::testing::StatusOf(__VA_ARGS__), absl::OkStatus())

// `code` is an absl::StatusCode without its namespace, such as kDataLoss.
#define EXPECT_CODE(result, expected) \
  EXPECT_EQ(::tf_databuf::testing::StatusOf(result).code(), absl::StatusCode::expected)

// The value in an absl::StatusOr that must be OK.
#define VALUE_OF(...) ::tf_databuf::testing::ValueOf(__VA_ARGS__, __FILE__, __LINE__)

#endif  // TESTS_KERNELS_TESTING_H_
