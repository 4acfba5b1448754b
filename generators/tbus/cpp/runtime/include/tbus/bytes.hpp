// The type of every payload.
#pragma once

#include <vector>

namespace tbus {

using Bytes = std::vector<unsigned char>;

}  // namespace tbus
