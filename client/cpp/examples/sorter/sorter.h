// A ball falls. A paddle must drive under it, and tilt so that it bounces into its color's bin.
// This is the game alone, and knows nothing of training.
#pragma once

#include <box2d/box2d.h>

#include <memory>
#include <random>
#include <vector>

class Sorter {
 public:
  static constexpr int kObservations = 7;
  static constexpr int kTilts = 3;  // to the left, level, to the right

  void Reset(std::mt19937& random, float gravity);
  // Plays a tenth of a second, and returns the reward. `drive` is from -1 to 1.
  float Advance(float drive, int tilt);
  std::vector<float> Observe() const;

  bool landed() const;
  bool sorted() const;
  bool out_of_time() const;

 private:
  std::unique_ptr<b2World> world_;
  b2Body* ball_ = nullptr;
  b2Body* paddle_ = nullptr;
  float side_ = 0;  // of the ball's bin: -1 or 1
  bool touched_ = false;
  int frames_ = 0;
};
