// The rules, which training and the page share: a paddle must catch a ball that bounces off the walls.

export const PADDLE_WIDTH = 0.4;
export const MOVES = 3; // left, stay, right
const STEPS = 20; // until the ball is down

// x runs from -1 to 1, and the ball's height from 1 to 0.
export class Court {
  constructor(random = Math.random) {
    this.paddle = 0;
    this.ball = 2 * random() - 1;
    this.drift = 2 * random() - 1;
    this.stepsLeft = STEPS;
  }

  get height() {
    return this.stepsLeft / STEPS;
  }

  get over() {
    return this.stepsLeft === 0;
  }

  get caught() {
    return this.over && Math.abs(this.ball - this.paddle) < PADDLE_WIDTH / 2;
  }

  observe() {
    return [this.paddle, this.ball - this.paddle, this.drift, this.height];
  }

  step(move) {
    this.paddle = Math.max(-1, Math.min(1, this.paddle + 0.15 * (move - 1)));
    this.ball += 0.08 * this.drift;
    if (Math.abs(this.ball) > 1) {
      this.ball = 2 * Math.sign(this.ball) - this.ball;
      this.drift = -this.drift;
    }
    this.stepsLeft -= 1;
  }
}
