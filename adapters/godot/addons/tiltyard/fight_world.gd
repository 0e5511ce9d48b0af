# One place in a batch: a viewport with its own physics, in which one fight follows another.
# Fights therefore never touch, and each can stand still while the others move.

const Compat = preload("compat.gd")

const PLAYING = -1
const METHODS = ["begin", "look", "act", "end_tick", "outcome"]

var viewport = Compat.create("Viewport", "SubViewport")
var fight = null
var outcome = PLAYING

var _spaces = []  # pairs of a physics server and a space
var _is_running = true


func _init(parent, is_2d):
	var window = parent.get_viewport().get_visible_rect().size
	viewport.set(Compat.pick("own_world", "own_world_3d"), not is_2d)
	if Compat.is_godot_4():
		viewport.size_2d_override = window
		viewport.size_2d_override_stretch = true
	else:
		viewport.render_target_v_flip = true
	set_shown(false)
	parent.add_child(viewport)
	_spaces.append([Compat.physics_2d(), viewport.find_world_2d().space])
	if not is_2d:
		var world = viewport.call(Compat.pick("find_world", "find_world_3d"))
		_spaces.append([Compat.physics_3d(), world.space])
	set_running(false)


# Replaces the fight with a new instance of its scene, so that nothing of the last one is left.
func restart(scene, fight_seed, settings, options):
	if fight != null:
		viewport.remove_child(fight)
		fight.queue_free()
	fight = Compat.instantiate_scene(scene)
	viewport.add_child(fight)
	fight.begin(fight_seed, settings, options)
	outcome = fight.outcome()


# Starts or stops the fight's physics, scripts, timers and animations.
func set_running(is_running):
	if is_running == _is_running:
		return
	_is_running = is_running
	Compat.set_runs_in_pause(viewport, is_running)
	for pair in _spaces:
		pair[0].space_set_active(pair[1], is_running)


# Only a viewport that is shown gets pixels, since hundreds would fill the video memory.
func set_shown(is_shown):
	var none = Compat.pick(Vector2.ZERO, Vector2(2, 2))
	viewport.size = viewport.get_tree().root.get_visible_rect().size if is_shown else none
