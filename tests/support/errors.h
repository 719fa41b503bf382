#pragma once

#include <gtest/gtest.h>

#include <string>
#include <string_view>

namespace ferrule::test {

/// The message of the `Error` that `action` throws. Fails the test if it returns instead.
template <typename Error, typename Action>
std::string message_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return {};
}

inline testing::AssertionResult contains(std::string_view text, std::string_view part) {
  if (text.find(part) != std::string_view::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "expected to find\n" << part << "\nin\n" << text;
}

}  // namespace ferrule::test
