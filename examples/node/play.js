// Shows the exported policy at play. Nothing here needs the trainer, or any package.

import { Court, PADDLE_WIDTH } from "./game.js";

const status = document.querySelector("#status");
const canvas = document.querySelector("canvas");
const pen = canvas.getContext("2d");

const { Policy } = await import("./Paddle.js").catch((error) => {
  status.textContent = "Paddle.js did not load. Write it with: envbridge export catch --format js";
  throw error;
});
const policy = new Policy({ deterministic: true });
let court = new Court();
let caught = 0;
let balls = 0;

function draw() {
  const unit = canvas.width / (2 + PADDLE_WIDTH);
  const across = (x) => canvas.width / 2 + x * unit;
  const floor = canvas.height - 20;
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = "#6cf";
  pen.fillRect(across(court.paddle - PADDLE_WIDTH / 2), floor, PADDLE_WIDTH * unit, 10);
  pen.fillStyle = "#fc6";
  pen.beginPath();
  pen.arc(across(court.ball), (1 - court.height) * floor - 8, 8, 0, 2 * Math.PI);
  pen.fill();
}

function tick() {
  if (court.over) {
    caught += court.caught;
    balls += 1;
    court = new Court();
    policy.reset();
  }
  court.step(policy.act([court.observe()]).discrete[0]);
  status.textContent = `Caught ${caught} of ${balls}`;
  draw();
}

setInterval(tick, 50);
