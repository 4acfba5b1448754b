// The base of every exception. A library that builds on the codec may put its own class here.
#pragma once

#include <stdexcept>

namespace protocol_name {

struct Error : std::runtime_error { using std::runtime_error::runtime_error; };

}  // namespace protocol_name
