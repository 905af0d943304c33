# A puck on ice must glide to its dock and drop anchor there. Thrust is continuous, the anchor is
# discrete, and the engine's physics does the moving.
extends RigidBody2D

const RANGE = 60.0  # how far from the dock it may start, along each axis
const DOCK_RADIUS = 20.0
const THRUST = 500.0
const MOST_STEPS = 40

var dock = Vector2()
var reward = 0.0
var done = false
var info = {}
var steps = 0


func _ready():
	var collider = CollisionShape2D.new()
	collider.shape = CircleShape2D.new()
	add_child(collider)
	collision_layer = 0  # pucks pass through each other
	collision_mask = 0
	linear_damp = 3.0
	can_sleep = false


func get_policy_name():
	return "Docking"


func get_obs_space():
	return {"obs": {"space": "box", "size": [4]}}


func get_action_space():
	return {
		"thrust": {"action_type": "continuous", "size": 2},
		"anchor": {"action_type": "discrete", "size": 2},
	}


func get_obs():
	var offset = (dock - position) / RANGE
	var velocity = linear_velocity / RANGE
	return {"obs": [offset.x, offset.y, velocity.x, velocity.y]}


func set_action(action):
	applied_force = Vector2(action["thrust"][0], action["thrust"][1]) * THRUST
	steps += 1
	if action["anchor"] == 1:
		if position.distance_to(dock) < DOCK_RADIUS:
			reward += 1.0
			done = true
		else:
			reward -= 0.05


# Called at the end of each step, before the observation is taken.
func finish_step():
	info = {}
	# Without this pull, a puck may learn never to anchor before it has learned to get there.
	reward -= 0.01 * position.distance_to(dock) / RANGE
	if not done and steps >= MOST_STEPS:
		info = {"TimeLimit.truncated": true, "terminal_observation": get_obs()}
		done = true
	if done:
		reset()


# The dock moves and the puck stays, since a rigid body does not like to be put somewhere.
func reset():
	steps = 0
	dock = position
	while position.distance_to(dock) < 1.5 * DOCK_RADIUS:
		dock = position + Vector2(rand_range(-RANGE, RANGE), rand_range(-RANGE, RANGE))
