# What the window shows while the game is training: one of the fights, and a line of status.
extends CanvasLayer

const Compat = preload("compat.gd")

const LINGER_MICROSECONDS = 1000000  # Batches take turns, and the picture should not flicker.

var real_time = CheckBox.new()

var _picture = TextureRect.new()
var _status = Label.new()
var _world = null
var _last_played = 0


func _ready():
	add_child(_picture)
	var column = VBoxContainer.new()
	add_child(column)
	column.call("set_position", Vector2(8, 4))
	column.call("set_size", Vector2(get_viewport().get_visible_rect().size.x - 16, 0))
	_status.set(Compat.pick("autowrap", "autowrap_mode"), Compat.pick(true, 3))
	column.add_child(_status)
	real_time.text = "Real time"
	real_time.size_flags_horizontal = 0
	column.add_child(real_time)


func say(status):
	if status != _status.text:
		_status.text = status
		print("Tiltyard: ", status)


# Shows a world that is playing, unless the one that is shown has played lately.
func offer(world):
	var now = Compat.microseconds()
	if world != _world:
		if _world != null and now - _last_played < LINGER_MICROSECONDS:
			return
		forget(_world)
		_world = world
		world.set_shown(true)
		_picture.texture = world.viewport.get_texture()
	_last_played = now


func forget(world):
	if world != null and world == _world:
		_picture.texture = null
		_world.set_shown(false)
		_world = null
