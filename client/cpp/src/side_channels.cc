#include "side_channels.h"

#include <cmath>
#include <cstring>
#include <random>
#include <vector>

namespace envbridge::internal {
namespace {

// 534c891e-810f-11ea-a9d0-822485860400 and a1d8f7b7-cec8-50f9-b78b-d3e165a78520, as .NET orders
// them.
constexpr std::string_view kParametersChannel{
    "\x1e\x89\x4c\x53\x0f\x81\xea\x11\xa9\xd0\x82\x24\x85\x86\x04\x00", 16};
constexpr std::string_view kStatsChannel{
    "\xb7\xf7\xd8\xa1\xc8\xce\xf9\x50\xb7\x8b\xd3\xe1\x65\xa7\x85\x20", 16};

enum ParameterKind { kConstant, kSampled };
enum SamplerKind { kUniform, kGaussian, kMultiRange };

// Little-endian. Past the end it gives zeros, and is no longer `intact`.
class Reader {
 public:
  explicit Reader(std::string_view data) : rest_(data) {}

  bool intact() const { return intact_; }
  bool empty() const { return rest_.empty(); }

  std::string_view Bytes(std::size_t count) {
    intact_ = intact_ && count <= rest_.size();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view Text() { return Bytes(Integer()); }
  std::uint32_t Integer() {
    std::uint32_t value = 0, shift = 0;
    for (const char byte : Bytes(4)) {
      value |= std::uint32_t{static_cast<std::uint8_t>(byte)} << shift;
      shift += 8;
    }
    return value;
  }
  float Float() {
    const std::uint32_t bits = Integer();
    float value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

 private:
  std::string_view rest_;
  bool intact_ = true;
};

std::string LittleEndian(std::size_t value) {
  return {static_cast<char>(value), static_cast<char>(value >> 8), static_cast<char>(value >> 16),
          static_cast<char>(value >> 24)};
}

struct Interval {
  float low, high;

  float width() const { return std::abs(high - low); }
};

// Uniform over all the intervals together.
float Draw(const std::vector<Interval>& intervals, std::mt19937& random) {
  std::uniform_real_distribution<float> share;
  float total = 0;
  for (const Interval& each : intervals) total += each.width();
  std::size_t index = 0;
  if (total > 0) {
    float left = share(random) * total;
    while (index + 1 < intervals.size() && (left -= intervals[index].width()) >= 0) ++index;
  } else {
    index = random() % intervals.size();
  }
  return intervals[index].low + share(random) * (intervals[index].high - intervals[index].low);
}

// Empty for a kind that this version does not know.
std::function<float()> ReadSampler(Reader& reader) {
  std::mt19937 random(reader.Integer());
  const std::uint32_t kind = reader.Integer();
  if (kind == kGaussian) {
    const float mean = reader.Float(), deviation = reader.Float();
    return [=]() mutable { return mean + deviation * std::normal_distribution<float>()(random); };
  }
  const std::uint32_t count = kind == kUniform ? 1 : kind == kMultiRange ? reader.Integer() / 2 : 0;
  std::vector<Interval> intervals;
  while (intervals.size() < count && reader.intact()) {
    intervals.push_back({reader.Float(), reader.Float()});
  }
  if (intervals.empty()) return {};
  return [=]() mutable { return Draw(intervals, random); };
}

}  // namespace

bool Parameters::Receive(std::string_view records) {
  Reader reader(records);
  while (!reader.empty()) {
    const std::string_view channel = reader.Bytes(16), payload = reader.Text();
    if (!reader.intact() || (channel == kParametersChannel && !ReceiveOne(payload))) return false;
  }
  return true;
}

bool Parameters::ReceiveOne(std::string_view payload) {
  Reader reader(payload);
  const std::string key(reader.Text());
  const std::uint32_t kind = reader.Integer();
  std::function<float()> source;
  if (kind == kConstant) source = [value = reader.Float()] { return value; };
  if (kind == kSampled) source = ReadSampler(reader);
  if (source && reader.intact()) sources_[key] = std::move(source);
  return reader.intact();
}

float Parameters::Get(const std::string& key, float fallback) {
  const auto source = sources_.find(key);
  return source == sources_.end() ? fallback : source->second();
}

std::string StatRecord(std::string key, float value, Aggregation how) {
  for (char& letter : key) {
    if (static_cast<unsigned char>(letter) > 127) letter = '?';  // side channels carry ASCII
  }
  std::uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  const std::string payload = LittleEndian(key.size()) + key + LittleEndian(bits) +
                              LittleEndian(static_cast<std::size_t>(how));
  return std::string(kStatsChannel) + LittleEndian(payload.size()) + payload;
}

}  // namespace envbridge::internal
