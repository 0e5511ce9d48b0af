# A ball falls in 3D beside a timer and a count of frames, so every number can be worked out.
extends Node

const Compat = preload("res://addons/tiltyard/compat.gd")

var ball = Compat.create("RigidBody", "RigidBody3D")
var timer = Timer.new()
var frames = 0
var last_frame
var seen_seed
var flaw


func begin(fight_seed, settings, options):
	seen_seed = fight_seed
	last_frame = settings.frames
	flaw = options.get("flaw", "")
	var outline = Compat.create("CollisionShape", "CollisionShape3D")
	outline.shape = Compat.create("SphereShape", "SphereShape3D")
	ball.add_child(outline)
	add_child(ball)
	timer.set(Compat.pick("process_mode", "process_callback"), 0)  # It counts physics frames.
	add_child(timer)
	timer.start(10)


func _physics_process(_delta):
	frames += 1


func look(side):
	if flaw == "fails":
		return ball.no_such_property
	var own = [frames, -ball.linear_velocity.y, timer.time_left, seen_seed % 1000, side]
	var entities = [[1], [2, 3]] if flaw == "ragged" else [[frames]]
	return {"own": own, "entities": entities, "legal": [true, frames > 0]}


func act(actions):
	return null if flaw == "silent" else [int(abs(actions[0])), int(abs(actions[1]))]


func end_tick():
	return [frames, -frames]


func outcome():
	return 1 if frames >= last_frame else -1
