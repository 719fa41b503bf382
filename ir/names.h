// How names are spelled in the text form. Any bytes may be a name; odd ones are quoted.
#pragma once

#include <string>
#include <string_view>

namespace ferrule::ir {

bool is_name_character(char c);

/// `text` in double quotes, with quotes, backslashes and control characters escaped.
std::string quoted(std::string_view text);

/// A name that follows a sigil (`%x`, `$w`, `@main`), where it may begin with a digit.
std::string spell_name(std::string_view name);

/// A name that stands alone, where it must not look like a number.
std::string spell_identifier(std::string_view name);

}  // namespace ferrule::ir
