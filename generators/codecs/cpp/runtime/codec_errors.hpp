// What the codec throws.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "detail/error.hpp"

namespace protocol_name {

/// What is wrong with a malformed packet.
enum class Fault {
    Truncated,          ///< The data ends before the packet does.
    Overrun,            ///< A field runs past the end of what holds it.
    LeftOver,           ///< Bytes are left after the last field.
    TooLarge,           ///< The packet is larger than a Framer takes.
    BadLength,          ///< A length or a count is impossible.
    BadVarint,          ///< A varint is too long.
    BadText,            ///< Text is not in its encoding.
    BadValue,           ///< A constant, a check or a switch does not allow the value.
    UnknownType,        ///< No packet has this type.
    MisplacedPacket,    ///< This packet may not be inside that one.
    UnknownProperty,    ///< No property has this id.
    MisplacedProperty,  ///< This packet may not have this property.
    RepeatedProperty,   ///< A property comes twice.
    MissingProperty,    ///< Required properties are absent, and all else is sound.
};

/// The call cannot be carried out as given, so it did nothing.
struct InvalidArgument : Error { using Error::Error; };

/// Bytes that are not the packet or value that they were read as. what() is for people; code
/// should look at kind().
class MalformedPacket : public Error {
public:
    using Error::Error;

    MalformedPacket(Fault kind, const std::string& why, const char* field, std::size_t offset,
                    std::vector<std::string> missing = {})
        : Error(why + " in " + field + " at byte " + std::to_string(offset)),
          kind_(kind),
          field_(field),
          offset_(offset),
          missing_(std::move(missing)) {}

    Fault kind() const noexcept { return kind_; }
    const std::string& field() const noexcept { return field_; }

    /// Counts from the start of the bytes that were given to the decoder.
    std::size_t offset() const noexcept { return offset_; }

    /// With Fault::MissingProperty, every field that is absent.
    const std::vector<std::string>& missing() const noexcept { return missing_; }

private:
    Fault kind_ = Fault::BadValue;
    std::string field_;
    std::size_t offset_ = 0;
    std::vector<std::string> missing_;
};

namespace detail {

[[noreturn]] inline void malformed(Fault kind, const char* why, const char* field,
                                   std::size_t offset) {
    throw MalformedPacket(kind, why, field, offset);
}

[[noreturn]] inline void invalid(const char* what, const char* why) {
    throw InvalidArgument(std::string(what) + " " + why);
}

}  // namespace detail
}  // namespace protocol_name
