#include "ir/names.h"

#include <fmt/format.h>

#include <algorithm>

namespace ferrule::ir {

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '.';
}

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7f) {
      result += fmt::format("\\x{:02x}", byte);
      continue;
    }
    if (c == '"' || c == '\\') result += '\\';
    result += c;
  }
  return result + '"';
}

std::string spell_name(std::string_view name) {
  const bool plain = !name.empty() && std::ranges::all_of(name, is_name_character);
  return plain ? std::string(name) : quoted(name);
}

std::string spell_identifier(std::string_view name) {
  const bool numeric = !name.empty() && (name[0] == '.' || (name[0] >= '0' && name[0] <= '9'));
  return numeric ? quoted(name) : spell_name(name);
}

}  // namespace ferrule::ir
