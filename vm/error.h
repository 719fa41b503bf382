#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ferrule::vm {

enum class ErrorKind : uint8_t {
  kRun,           ///< A run failed for a reason not listed below.
  kInput,         ///< The inputs are not ones that the model accepts.
  kResource,      ///< A limit was reached, or the machine refused memory or a thread.
  kCancelled,     ///< A run passed its deadline.
  kFormat,        ///< The file cannot be read, is damaged, or is not a .fvm.
  kIncompatible,  ///< The file needs another CPU or a newer Ferrule.
};

template <typename... Parts>
std::string concatenate(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(ErrorKind kind, const Parts&... message)
      : std::runtime_error(concatenate(message...)), kind_(kind) {}

  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

/// For what the verifier cannot see, such as a register that holds the wrong kind of object.
template <typename... Parts>
[[noreturn, gnu::noinline]] void faulty_bytecode(const Parts&... what) {
  throw Error(ErrorKind::kRun, "the bytecode is faulty: ", what...);
}

}  // namespace ferrule::vm
