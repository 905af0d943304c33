#include "sorter.h"

#include <algorithm>

namespace {

// Metres, seconds and radians. The floor is at height 0, and the bins lie beyond ±kBinEdge.
constexpr float kDropHeight = 8, kDropRange = 2.5f, kBinEdge = 3, kPaddleHeight = 3;
constexpr float kTopSpeed = 8, kTiltAngle = 0.65f, kTiltSpeed = 6;
constexpr float kFrame = 1.0f / 60;
constexpr int kFramesPerDecision = 6, kTimeLimit = 240;
constexpr float kTouchReward = 0.25f, kBinReward = 0.75f;

b2Body* AddBody(b2World& world, b2BodyType type, b2Vec2 position, const b2Shape& shape) {
  b2BodyDef place;
  place.type = type;
  place.position = position;
  b2FixtureDef material;
  material.shape = &shape;
  material.density = 1;
  material.friction = 0.05f;
  material.restitution = 0.8f;
  b2Body* body = world.CreateBody(&place);
  body->CreateFixture(&material);
  return body;
}

}  // namespace

void Sorter::Reset(std::mt19937& random, float gravity) {
  world_ = std::make_unique<b2World>(b2Vec2(0, -gravity));
  b2CircleShape disc;
  disc.m_radius = 0.2f;
  const float x = std::uniform_real_distribution<float>(-kDropRange, kDropRange)(random);
  ball_ = AddBody(*world_, b2_dynamicBody, {x, kDropHeight}, disc);
  b2PolygonShape plank;
  plank.SetAsBox(0.8f, 0.1f);
  paddle_ = AddBody(*world_, b2_kinematicBody, {0, kPaddleHeight}, plank);
  side_ = random() % 2 ? 1.0f : -1.0f;
  touched_ = false;
  frames_ = 0;
}

float Sorter::Advance(float drive, int tilt) {
  float reward = 0;
  paddle_->SetLinearVelocity({drive * kTopSpeed, 0});
  for (int frame = 0; frame < kFramesPerDecision && !landed(); ++frame, ++frames_) {
    const float turn = static_cast<float>(1 - tilt) * kTiltAngle - paddle_->GetAngle();
    paddle_->SetAngularVelocity(std::clamp(turn / kFrame, -kTiltSpeed, kTiltSpeed));
    world_->Step(kFrame, 8, 3);
    if (!touched_ && ball_->GetContactList() && ball_->GetContactList()->contact->IsTouching()) {
      touched_ = true;
      reward += kTouchReward;
    }
  }
  return reward + (sorted() ? kBinReward : 0);
}

std::vector<float> Sorter::Observe() const {
  const b2Vec2 ball = ball_->GetPosition(), velocity = ball_->GetLinearVelocity();
  return {side_,
          ball.x - paddle_->GetPosition().x,
          ball.x / kBinEdge,
          (ball.y - kPaddleHeight) / kPaddleHeight,
          velocity.x / 10,
          velocity.y / 10,
          paddle_->GetAngle()};
}

bool Sorter::landed() const { return ball_->GetPosition().y <= 0; }

bool Sorter::sorted() const { return landed() && side_ * ball_->GetPosition().x > kBinEdge; }

bool Sorter::out_of_time() const { return frames_ >= kTimeLimit; }
