# The game as players get it: the bundle in the folder `yeti` plays one fight after another.
# This scene needs Godot 4 and the extension in adapters/godot/extension.
extends Node

const Fight = preload("res://fight.gd")
const FRAMES_PER_TICK = 6
const OUTCOMES = {Fight.Outcome.WON: "won", Fight.Outcome.LOST: "died", Fight.Outcome.PLAYING: "draw"}

## The 64 hex digits that `tiltyard bundle check` prints. A real game must have its key built in.
@export var trusted_key = OS.get_environment("YETI_KEY")

var runtime = TiltyardRuntime.new()


func _ready():
	var read = func(file): return FileAccess.get_file_as_bytes("res://yeti/" + file)
	var problem = runtime.load_bundle(read, trusted_key)
	if problem != "":
		push_error(problem)
		get_tree().quit(1)
		return
	while true:
		await _fight()


func _fight():
	await get_tree().physics_frame
	var fight = preload("res://fight.tscn").instantiate()
	add_child(fight)
	fight.begin(randi(), {"hunters": 3, "daring": randf_range(2.5, 4.0)}, {})
	var npc = runtime.begin(1.0)
	while fight.outcome() == Fight.Outcome.PLAYING and fight.seconds < 19.9:
		var view = fight.look(0)
		fight.act([runtime.decide(npc, view.own, view.entities, view.legal)])
		for _frame in FRAMES_PER_TICK:
			await get_tree().physics_frame
		fight.end_tick()
	print(runtime.end(npc, OUTCOMES[fight.outcome()]))  # a line of telemetry
	fight.queue_free()
