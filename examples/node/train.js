// Plays 32 courts for a trainer, until it ends the run:  node train.js [PORT]
// docs/protocol.md describes the messages.

import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";
import { Court, MOVES } from "./game.js";

const PROTOS = fileURLToPath(new URL("../../protos", import.meta.url));
const BEHAVIOR = "Paddle?team=0";
const COURTS = 32;

async function connect(address) {
  const options = { includeDirs: [PROTOS], keepCase: true, enums: String, defaults: true };
  const definition = protoLoader.loadSync("envbridge_bridge.proto", options);
  const { Bridge } = grpc.loadPackageDefinition(definition).envbridge.v1;
  const client = new Bridge(address, grpc.credentials.createInsecure(), {
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_http_proxy": 0,
  });
  console.log(`Waiting for envbridge train on ${address}`);
  if (await new Promise((resolve) => client.waitForReady(Date.now() + 300_000, resolve))) {
    console.error("No trainer came in five minutes. Start `envbridge train`, and try again.");
    process.exit(1);
  }
  const stream = client.Play();
  const replies = stream[Symbol.asyncIterator]();
  return {
    // Gives the trainer's answer, or null when the run has finished.
    async exchange(unity_output) {
      stream.write({ header: { status: 200 }, unity_output });
      const { value: reply } = await replies.next();
      return reply?.header.status === 200 ? reply.unity_input : null;
    },
    close() {
      stream.cancel();
      client.close();
    },
  };
}

// Asks for a decision or, if the ball is down, ends the episode.
function entry(court, id) {
  const data = court.observe();
  const observations = [{ name: "court", shape: [data.length], float_data: { data } }];
  return { id, observations, reward: Number(court.caught), done: court.over };
}

// With the trainer's seed, `envbridge train --seed` gives the same balls again.
function seeded(state) {
  return () => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
}

async function play({ exchange }) {
  const welcome = await exchange({
    rl_initialization_output: {
      communication_version: "1.5.0",
      package_version: "catch 1",
      capabilities: { baseRLCapabilities: true, hybridActions: true },
    },
  });
  if (!welcome) return;
  const random = seeded(welcome.rl_initialization_input.seed);
  const action_spec = { num_discrete_actions: 1, discrete_branch_sizes: [MOVES] };
  let announcement = { brain_parameters: [{ brain_name: BEHAVIOR, action_spec }] };
  let courts = [];
  let answer = await exchange(); // the first answer is a reset
  while (answer) {
    const { command, agent_actions } = answer.rl_input;
    const endings = [];
    if (command === "RESET") {
      courts = Array.from({ length: COURTS }, () => new Court(random));
    } else {
      agent_actions[BEHAVIOR].value.forEach((action, id) => {
        courts[id].step(action.discrete_actions[0]);
        if (courts[id].over) {
          endings.push(entry(courts[id], id));
          courts[id] = new Court(random);
        }
      });
    }
    answer = await exchange({
      rl_initialization_output: announcement,
      rl_output: { agentInfos: { [BEHAVIOR]: { value: [...endings, ...courts.map(entry)] } } },
    });
    announcement = undefined;
  }
}

const trainer = await connect(`127.0.0.1:${process.argv[2] ?? 5004}`);
try {
  await play(trainer);
  console.log("The run has finished.");
} catch (error) {
  console.error(error.details ?? error); // a gRPC error says what to fix
  process.exitCode = 1;
} finally {
  trainer.close();
}
