# Spawns the pucks, and speaks the protocol of Godot RL Agents for them. In a game of your own, the
# plugin's Sync node does this part.
extends Node2D

const Puck = preload("res://puck.gd")
const PUCKS = 16
const TICKS_PER_STEP = 8

var trainer = StreamPeerTCP.new()
var pucks = []
var ticks = 0
var owes_step = false


func _ready():
	seed(argument("env_seed", 1))
	for _i in PUCKS:
		var puck = Puck.new()
		puck.position = Vector2(512, 300)
		pucks.append(puck)
		add_child(puck)
	trainer.connect_to_host("127.0.0.1", argument("port", 11008))
	while trainer.get_status() == StreamPeerTCP.STATUS_CONNECTING:
		OS.delay_msec(1)
	if trainer.is_connected_to_host():
		trainer.set_no_delay(true)
	else:
		printerr("No trainer is listening. Start `envbridge train --engine godot` first.")
		quit()


func _physics_process(_delta):
	ticks += 1
	if ticks % TICKS_PER_STEP != 0:
		return
	if owes_step:
		send_step()
	while obey(receive()):
		pass
	update()


func _draw():
	for puck in pucks:
		draw_circle(puck.dock, Puck.DOCK_RADIUS, Color(0.3, 0.8, 0.4, 0.4))
		draw_circle(puck.position, 6, Color.white)


# Returns whether another message is due before time goes on.
func obey(message):
	match message["type"]:
		"env_info":
			send({
				"type": "env_info",
				"n_agents": PUCKS,
				"observation_space": each("get_obs_space"),
				"action_space": each("get_action_space"),
				"agent_policy_names": each("get_policy_name"),
			})
		"reset":
			each("reset")
			send({"type": "reset", "obs": each("get_obs")})
		"action":
			for i in PUCKS:
				pucks[i].set_action(message["action"][i])
			owes_step = true
			return false
		"close":
			quit()
			return false
	return true


func send_step():
	each("finish_step")
	var step = {"type": "step", "obs": each("get_obs"), "reward": [], "done": [], "info": []}
	for puck in pucks:
		for key in ["reward", "done", "info"]:
			step[key].append(puck.get(key))
		puck.reward = 0.0
		puck.done = false
	send(step)


func send(message):
	var body = to_json(message).to_utf8()
	var frame = StreamPeerBuffer.new()
	frame.put_u32(body.size())
	frame.put_data(body)
	trainer.put_data(frame.data_array)


func receive():
	var header = trainer.get_data(4)
	if header[0] != OK:
		return {"type": "close"}
	var size = StreamPeerBuffer.new()
	size.data_array = header[1]
	return parse_json(trainer.get_utf8_string(size.get_u32()))


func each(method):
	var results = []
	for puck in pucks:
		results.append(puck.call(method))
	return results


func argument(key, fallback):
	for word in OS.get_cmdline_args():
		if word.begins_with("--%s=" % key):
			return int(word.split("=")[1])
	return fallback


func quit():
	set_physics_process(false)
	get_tree().quit()
