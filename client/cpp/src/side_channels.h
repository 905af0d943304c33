// Environment parameters from the trainer, and statistics to it.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "envbridge/envbridge.h"

namespace envbridge::internal {

class Parameters {
 public:
  // Takes a reply's side-channel bytes, and skips other channels. False if they are damaged.
  bool Receive(std::string_view records);
  float Get(const std::string& key, float fallback);

 private:
  bool ReceiveOne(std::string_view payload);

  std::map<std::string, std::function<float()>> sources_;
};

std::string StatRecord(std::string key, float value, Aggregation how);

}  // namespace envbridge::internal
