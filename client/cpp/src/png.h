// Images as the protocol compresses them.
#pragma once

#include <cstdint>
#include <string>

namespace envbridge::internal {

// RGB files back to back, one for each three channels, with the last filled up with zeros.
// A pixel takes `stride` bytes, of which the first `channels` count. Empty if zlib fails.
std::string EncodePngs(const std::uint8_t* pixels, int channels, int height, int width, int stride);

}  // namespace envbridge::internal
