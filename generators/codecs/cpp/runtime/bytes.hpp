// The type of raw bytes, such as a payload or an encoded packet.
#pragma once

#include <vector>

namespace protocol_name {

using Bytes = std::vector<unsigned char>;

}  // namespace protocol_name
