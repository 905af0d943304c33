// One connection to a trainer: bytes in, bytes out.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "envbridge/envbridge.h"

namespace envbridge::internal {

using Clock = std::chrono::steady_clock;

// Connects at the first exchange. After any error it is spent: make a new one.
// A stream that the trainer does not offer, as mlagents-learn does not, falls back to unary calls.
class Transport {
 public:
  Transport(const Options& options, const std::atomic<bool>& cancelled);
  ~Transport();

  Status Exchange(const std::string& request, std::string* reply,
                  Clock::time_point deadline = Clock::time_point::max());

 private:
  class Calls;
  std::unique_ptr<Calls> calls_;
};

}  // namespace envbridge::internal
