#include "png.h"

#include <zlib.h>

#include <algorithm>
#include <vector>

namespace envbridge::internal {
namespace {

std::string BigEndian(std::uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16),
          static_cast<char>(value >> 8), static_cast<char>(value)};
}

std::string Chunk(const char* type, const std::string& data) {
  const std::string body = type + data;
  const uLong check =
      crc32(0, reinterpret_cast<const Bytef*>(body.data()), static_cast<uInt>(body.size()));
  return BigEndian(static_cast<std::uint32_t>(data.size())) + body +
         BigEndian(static_cast<std::uint32_t>(check));
}

}  // namespace

std::string EncodePngs(const std::uint8_t* pixels, int channels, int height, int width,
                       int stride) {
  const std::string eight_bit_rgb = {8, 2, 0, 0, 0};
  const std::size_t row_size = 1 + 3 * static_cast<std::size_t>(width);  // filter 0 comes first
  std::string files;
  for (int first = 0; first < channels; first += 3) {
    std::vector<Bytef> rows(row_size * height);
    const std::uint8_t* pixel = pixels;
    for (int y = 0; y < height; ++y) {
      for (int x = 0; x < width; ++x, pixel += stride) {
        std::copy_n(pixel + first, std::min(3, channels - first), &rows[y * row_size + 1 + 3 * x]);
      }
    }
    uLongf size = compressBound(static_cast<uLong>(rows.size()));
    std::string packed(size, '\0');
    if (compress2(reinterpret_cast<Bytef*>(packed.data()), &size, rows.data(),
                  static_cast<uLong>(rows.size()), Z_BEST_SPEED) != Z_OK) {
      return {};
    }
    packed.resize(size);
    files += "\x89PNG\r\n\x1a\n";
    files += Chunk("IHDR", BigEndian(width) + BigEndian(height) + eight_bit_rgb);
    files += Chunk("IDAT", packed);
    files += Chunk("IEND", "");
  }
  return files;
}

}  // namespace envbridge::internal
